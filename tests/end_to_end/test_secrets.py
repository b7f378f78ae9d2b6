import pytest

SECRETS = {
    "file": "from-the-env-file-1111",
    "layer": "from-the-layer-2222",
    "command": "from-a-command-3333",
    "shell": "from-the-shell-4444",
    "flag": "from-a-flag-5555",
}


@pytest.fixture
def leaky(project):
    project.write(".env", f"SERVICE_TOKEN={SECRETS['file']}")
    project.env["VENDOR_API_KEY"] = SECRETS["shell"]
    project.module(
        "experiments/main.py",
        f"""
        import os
        known = os.environ["SERVICE_TOKEN"] + " " + os.environ["VENDOR_API_KEY"]
        print("loading", known)

        @ne.agent(reports_tools=True)
        def bot(prompt, ctx):
            for letter in prompt:
                print(letter, end="", flush=True)
            ctx.emit(ne.ToolCall("c1", prompt, {{prompt: [prompt.encode(), known, ctx.flags]}}))
            ctx.diagnostic("note", prompt)
            return prompt + known

        experiment = ne.Experiment(
            agent=bot, description=known, labels={{"label": known}},
            flags={{"servers": [{{"token": "{SECRETS["flag"]}"}}]}},
            sandbox=ne.get_sandbox("local", env={{"DB_PASSWORD": "{SECRETS["layer"]}"}})
            .setup("echo $DB_PASSWORD {SECRETS["layer"]}"),
        )
        """,
    )
    project.module(
        "evals/eval.py",
        f"""
        import os
        COMMAND = "{SECRETS["command"]}"

        @ne.evaluation(cases=["fails", "raises", "skips"], key=str, metadata=dict(os.environ))
        async def leaks(t, case):
            echoed = await t.sandbox.shell(f"echo {{COMMAND}} $DB_PASSWORD", secrets=[COMMAND])
            said = (await t.send(echoed.stdout)).message
            if case == "raises":
                raise ValueError(said)
            if case == "skips":
                t.skip(said)
            t.check(said, equals("x"), label=said)
            assert "x" * 190 + said == ""
        """,
    )
    return project


def leaked(text):
    return [name for name, secret in SECRETS.items() if secret in text]


def test_no_secret_reaches_the_record_or_a_report(leaky):
    as_json = leaky.run("exp", "--json", "--junit", "junit.xml", code=1)
    plain = leaky.run("exp", code=1)
    assert "[redacted]" in as_json.stdout
    assert "[redacted]" in plain.stdout
    assert leaked(as_json.stdout + leaky.read("junit.xml")) == []
    assert leaked(as_json.stderr + plain.stdout + plain.stderr) == []
    for file in (leaky.root / ".niceeval").iterdir():
        assert leaked(file.read_bytes().decode("latin-1")) == [], file


@pytest.mark.parametrize("command", ["list --json", "exp list", "exp list --json"])
def test_no_secret_reaches_a_listing(leaky, command):
    printed = leaky.run(*command.split())
    assert "[redacted]" in printed.stdout
    assert leaked(printed.stdout + printed.stderr) == []


def test_no_secret_reaches_debug(leaky):
    printed = leaky.run("debug", "main", "leaks/fails")
    assert "[redacted]" in printed.stdout
    assert leaked(printed.stdout + printed.stderr) == []


def test_no_secret_reaches_a_definition_error(leaky):
    leaky.write("evals/eval_bad.py", "import os\nraise ValueError(dict(os.environ))")
    printed = leaky.run("exp", "--json", code=1)
    assert "[redacted]" in printed.stderr
    assert leaked(printed.stdout + printed.stderr) == []
