"""What an eval's layer can bring: settings of the provider, things for the agent, companions."""

import pytest

from support.docker import IMAGE

LOCAL = 'experiment = ne.Experiment(agent=ne.CommandAgent(["touch", "left"]), sandbox="local")'
COMPANION = """
    clean = ne.Layer(env={"WHO": "%s"}).setup("echo $WHO >made").teardown("false")

    @ne.evaluation(sandbox=ne.Layer(companions={"clean": clean}, prefers={"unheard_of": 1}))
    async def it(t):
        await t.send("Go.")
        async with t.open_sandbox("clean") as other:
            assert (await other.shell("ls; cat made")).stdout == "made\\nAda\\n"
        assert await t.sandbox.exists("left")
        assert not __import__("os").path.exists(other.workdir)
"""


def test_a_companion_is_apart_is_destroyed_and_counts_in_the_identity(project):
    project.module("experiments/main.py", LOCAL)
    project.module("evals/eval_a.py", COMPANION % "Ada")

    run = project.exp()

    assert [each["code"] for each in run.diagnostics].count("teardown-failed") == 1
    project.module("evals/eval_a.py", COMPANION % "Bob")
    (slot,) = project.json("exp", "--dry")["matrix"]
    assert "companions.clean.sandbox.env.WHO" in slot["changed"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ('sandbox=ne.Layer(requires={"compose": "a"})', "'local' cannot honour compose='a'"),
        ('sandbox=ne.Layer(agent_user="ada")', "user="),
        ('sandbox=ne.Layer(skills_dir="/a")', "'command' cannot use this sandbox's skills_dir"),
        ('sandbox=ne.Layer(companions={"a": ne.Layer(image="b")})', "image="),
        ('sandbox=ne.Layer(companions={"a": "local"})', "no provider and no companions"),
        ('refusal=ne.ConfigError(where="here", cause="not today", fix="wait")', "here: not today"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_the_run(project, options, cause):
    project.module("experiments/main.py", LOCAL)
    project.module("evals/eval_a.py", f"@ne.evaluation({options})\nasync def it(t): ...")

    assert cause in project.run("exp", "--dry", code=1).stderr


def test_an_eval_brings_a_user_for_the_agent_and_a_compose_file(engine, project):
    services = f"services:\n  side:\n    image: {IMAGE}\n    command: [sleep, '600']\n"
    project.write("compose.yaml", services)
    project.write(
        "Dockerfile",
        f"""
        FROM {IMAGE}
        ENTRYPOINT ["sh", "-c", "echo $WORD >/run/word; exec \\"$@\\"", "sh"]
        HEALTHCHECK --interval=200ms --retries=100 CMD test -s /run/word
        """,
    )
    project.module(
        "experiments/main.py",
        'experiment = ne.Experiment(agent=ne.CommandAgent(["id", "-un"]), sandbox="docker")',
    )
    project.module(
        "evals/eval_a.py",
        f"""
        import pytest

        composed = {{"compose": "compose.yaml", "service": "main", "image_defaults": True}}

        @ne.evaluation(sandbox=ne.Layer(image="{IMAGE}", agent_user="nobody", requires=composed))
        async def users(t):
            assert (await t.send("Who?")).message == "nobody"
            nobody = t.sandbox.as_user("nobody")
            await nobody.write_bytes("/tmp/a/b", b"")
            assert await nobody.read_bytes("/tmp/a/b") == b""
            assert (await t.sandbox.shell("id -un; stat -c %U /tmp/a")).stdout.split() == [
                "root", "nobody"
            ]
            with pytest.raises(FileNotFoundError):
                await nobody.read_bytes("/tmp/c")
            assert not await (await t.sandbox.service("side")).exists("/tmp/a")

        def cached(name):
            keys = {{"env": {{name: "abracadabra"}}, "requires": {{"image_defaults": True}}}}
            return ne.Layer(dockerfile="Dockerfile", **keys).setup("true", cache=True)

        @ne.evaluation(cases={{"plain": "WORD", "secret": "API_KEY"}}, sandbox=cached)
        async def entrypoint(t, case):
            assert await t.sandbox.read_text("/run/word") == "abracadabra\\n"
        """,
    )

    run = project.exp(code=1)

    assert run.verdicts["a/users"] == run.verdicts["a/entrypoint/plain"] == "passed"
    assert "a snapshot would keep" in run.by_eval["a/entrypoint/secret"]["error"]["message"]
