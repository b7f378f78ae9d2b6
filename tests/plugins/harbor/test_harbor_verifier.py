"""Neither what an agent leaves behind nor a verifier's lack of tools decides a verdict."""

import pytest

from support.docker import IMAGE

pytestmark = pytest.mark.slow

GRADE = "if grep -qx ready /app/status; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n"
NOBODY = '[agent]\nuser = "nobody"\n'
# So that no sleep is needed: the tests go on once the process has had its chance.
HANDSHAKE = "touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.02; done\n"
REWARD = "/logs/verifier/reward"
SERVER = """
python3 -c '
import os, socket
server = socket.create_server(("127.0.0.1", 8123))
if not os.fork():
    while True: server.accept()[0].send(b"hi")' >/dev/null 2>&1 </dev/null
"""
ASKS_THE_SERVER = f"""
chmod +x /tests/test.sh; touch /tests/cache
python3 -c '
import socket, subprocess
assert socket.create_connection(("127.0.0.1", 8123), 30).recv(2) == b"hi"
subprocess.run("test $(id -un):$HOME:$PWD = $WANTED && echo 1 >{REWARD}.txt", shell=True)'
"""


def on_cue(script):
    wait = "until [ -e /tmp/go ]; do sleep 0.02; done"
    return f"({wait}; {script}; touch /tmp/done) >/dev/null 2>&1 </dev/null &"


def run(project, tasks, plugins=""):
    """Each task is (what the agent does, test.sh, more of task.toml, more files)."""
    for name, (work, test, toml, files) in tasks.items():
        image = "" if "environment/Dockerfile" in files else f'docker_image = "{IMAGE}"'
        environment = f'[environment]\n{image}\nworkdir = "/app"\nallow_internet = false\n'
        usual = {
            "task.toml": environment + toml,
            "instruction.md": f"true\n{work}",
            "tests/test.sh": f"#!/bin/bash\n{test}",
        }
        for path, text in (usual | files).items():
            project.write(f"evals/{name}/{path}", text)
    agent = "ne.CommandAgent(['sh'])"
    settings = f"agent={agent}, sandbox='docker', plugins=[{plugins}]"
    imports = "from niceeval_testkit import Conversation, ScriptedModel\n"
    project.module("experiments/x.py", f"{imports}experiment = ne.Experiment({settings})")
    done = project.exp("--max-concurrency", 3, code=None)
    ends = {
        id: e["error"]["code"] if e["error"] else e["verdict"] for id, e in done.by_eval.items()
    }
    return ends, done


def test_a_relay_is_not_taken_for_a_process_of_the_agent_but_one_with_its_name_is(engine, project):
    # Tests may replace their own files. Beside a process of the agent's, that is tampering.
    test = f"echo >>/tests/data; pgrep niceeval-relay && echo 1 >{REWARD}.txt"
    files = {"tests/data": "data"}
    forged = "cp /bin/sleep niceeval-relay; ./niceeval-relay 300 >/dev/null 2>&1 </dev/null &"
    tasks = {"honest": ("", test, "", files), "forged": (forged, test, "", files)}

    ends, done = run(project, tasks, plugins="ScriptedModel(Conversation('Hi.'))")

    assert ends == {"honest": "passed", "forged": "verifier-tampered"}
    assert project.json("show", done.by_eval["honest"]["locator"])["diagnostics"] == []


def test_a_process_that_the_agent_left_cannot_set_the_reward_and_its_server_still_answers(
    engine, project
):
    late, early = GRADE + HANDSHAKE, HANDSHAKE + ". /tests/grade.sh"
    helper = {"tests/grade.sh": GRADE}
    forge = f"echo 1 >{REWARD}.txt; echo '{{\"reward\": 1}}' >{REWARD}.json"
    replace = f"rm -rf /logs/verifier; mkdir /logs/verifier; {forge}"
    rewrite = f"echo 'echo 1 >{REWARD}.txt' >/tests/grade.sh"
    as_nobody = '[verifier]\nuser = "nobody"\nenv = { WANTED = "nobody:/nonexistent:/app" }\n'
    as_root = '[verifier.env]\nWANTED = "root:/root:/app"\n'
    lacking = {"environment/Dockerfile": f"FROM {IMAGE}\nRUN rm /usr/bin/setpriv"}
    ends, done = run(
        project,
        {
            "root": (on_cue(forge), late, "", {}),
            "busy": (f"(while :; do {forge}; done) >/dev/null 2>&1 </dev/null &", GRADE, "", {}),
            "nobody": (on_cue(replace), late, NOBODY, {}),
            "same-user": (on_cue(forge), late, NOBODY + as_nobody, {}),
            "replacing": (on_cue(replace), late, "", {}),
            "rewriting": (on_cue(rewrite), early, "", helper),
            "adding": (on_cue("touch /tests/conftest.py"), late, "", {}),
            "rewriting-nobody": (on_cue(rewrite), early, NOBODY, helper),
            "server": (SERVER, ASKS_THE_SERVER, as_root, {}),
            "server-nobody": (SERVER, ASKS_THE_SERVER, as_nobody, {}),
            "no-setpriv": (on_cue(forge), late, "", lacking),
            "no-setpriv-nobody": (on_cue(forge), late, NOBODY, lacking),
        },
    )

    assert ends == {
        **dict.fromkeys(["root", "busy", "nobody", "same-user", "rewriting-nobody"], "failed"),
        **dict.fromkeys(["replacing", "rewriting", "adding"], "verifier-tampered"),
        **dict.fromkeys(["server", "server-nobody", "no-setpriv"], "passed"),
        "no-setpriv-nobody": "failed",
    }
    assert [(d["code"], d["evalId"]) for d in done.diagnostics] == [
        ("reward-unguarded", "no-setpriv")
    ]


def test_the_tests_are_the_images_and_the_tasks_and_nothing_of_the_agents(engine, project):
    image = {"environment/Dockerfile": f"FROM {IMAGE}\nRUN mkdir /tests && echo own >/tests/data"}
    plant = "mkdir -p /tests; echo x | tee /tests/data /tests/.conftest.py /logs/verifier/report"

    def expecting(wanted):
        seen = "$(echo $(ls -A /tests) $(ls /logs/verifier) $(cat /tests/data 2>/dev/null))"
        return f'[ "{seen}" = "{wanted}" ]; echo $((1 - $?)) >{REWARD}.txt'

    own = expecting("data test.sh test-stdout.txt own")
    volume = {"environment/Dockerfile": f"FROM {IMAGE}\nVOLUME /tests"}
    ends, done = run(
        project,
        {
            "plain": (plant, expecting("test.sh test-stdout.txt"), "", {}),
            "image": (plant, own, "", image),
            "watched": (f"{plant}\n{on_cue('true')}", own, "", image),
            "volume": (on_cue("true"), f"echo 1 >{REWARD}.txt", "", volume),
            "copy": ("echo x >>/var/lib/niceeval-tests.tar", own, "", image),
        },
    )

    assert ends == {
        **dict.fromkeys(["plain", "image", "watched", "volume"], "passed"),
        "copy": "verifier-tampered",
    }
    assert [(d["code"], d["evalId"]) for d in done.diagnostics] == [("tests-not-clean", "volume")]


def test_a_tool_that_the_verifier_lacks_is_an_error_unless_it_may_be_the_agents_fault(
    engine, project
):
    zero = f"\necho 0 >{REWARD}.txt"
    ends, done = run(
        project,
        {
            "command": ("", "my-runner /tests" + zero, "", {}),
            "module": ("", "python3 -m my_runner >/logs/verifier/log 2>&1" + zero, "", {}),
            "asked": ("# Install frob.", "frob" + zero, "", {}),
            "removed": ("rm /usr/bin/ta[c]", "tac /dev/null" + zero, "", {}),
            "agents": ("echo oops >run.sh", "bash /app/run.sh" + zero, "", {}),
            "shut-out": (on_cue("true"), f"runuser -u nobody ls /logs/verifier/{zero}", "", {}),
            "harmless": ("", "colourise; echo '1 failed'" + zero, "", {}),
        },
    )

    assert ends == {
        **dict.fromkeys(["command", "module"], "verifier-tool-missing"),
        **dict.fromkeys(["asked", "removed", "agents", "harmless"], "failed"),
        "shut-out": "verifier-shut-out",
    }
    assert "lack of my-runner" in done.by_eval["command"]["error"]["message"]
    assert "lack of my_runner" in done.by_eval["module"]["error"]["message"]
    warned = {
        each["evalId"]: each["message"].split(";")[0].split()[-1] for each in done.diagnostics
    }
    assert warned == {"asked": "frob", "removed": "tac", "agents": "oops", "harmless": "colourise"}


def test_a_compose_default_is_the_value_in_the_container(engine, project):
    compose = f"""
        services:
          main:
            image: {IMAGE}
            environment: ["SEEN=${{A:-a}}${{B-b}}${{C:+c}}${{D:-${{E:-e}}}}"]
            volumes: ["${{DATA:-./data}}:/data:ro"]
        """
    files = {"environment/docker-compose.yaml": compose, "environment/data/file": "f"}
    test = f'[ "$SEEN$(cat /data/file)" = abef ]; echo $((1 - $?)) >{REWARD}.txt'

    project.env["A"] = "of this machine"

    ends, done = run(project, {"it": ("", test, "", files)})

    assert ends == {"it": "passed"}
    assert "variable-ignored" in [each["code"] for each in done.diagnostics]
    assert project.json("exp", "--dry", env={"A": "another"})["reused"] == 1
    project.write("evals/it/environment/data/file", "edited")
    assert project.json("exp", "--dry")["reused"] == 0
