"""Chains and `persist=`, through an adapter for `sh`, whose prompt is a script."""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from support.docker import IMAGE
from support.processes import until

KEY = "dummy-key-0123456789"
ADAPTER = """
from niceeval_core.extend import CliAgent

class Shell(CliAgent):
    name, title, program = "shell", "Shell", "sh"
    key_variable, url_variable = "SHELL_KEY", "SHELL_URL"

    def environment(self, home, ctx):
        return {"KEY": self.settings.api_key, "ROUND": str(ctx.attempt)}

    async def start(self, home, ctx):
        async def send(prompt, ctx):
            lines = []
            await home.run([home.executable], prompt, lines.append)
            return b" ".join(lines).decode()

        return send
"""
NOTE = "mkdir -p ~/.memo; echo {} >> ~/.memo/notes; cat ~/.memo/notes"


class Chain:
    """A project with the evals a, b and c. Each adds its name to the notes and reads them."""

    def __init__(self, project):
        self.project = project
        project.write("shell.py", ADAPTER)
        project.module("chain.py", "GROUP = ne.Group('g', chain=True)")
        self.experiment()
        for name, notes in {"a": "a", "b": "a b", "c": "a b c"}.items():
            self.eval(name, notes)

    def experiment(self, name="e", agent="persist=['~/.memo']", settings="sandbox='local'"):
        self.project.module(
            f"experiments/{name}.py",
            "from shell import Shell\n"
            f"experiment = ne.Experiment(agent=Shell(api_key={KEY!r}, {agent}), {settings})",
        )

    def eval(self, name, reply, also="", after="", script=None, settings="group=GROUP"):
        prompt = f"{also}\n{script or NOTE.format(name)}"
        self.project.module(
            f"evals/eval_{name}.py",
            f"""
            from chain import GROUP

            @ne.evaluation({settings})
            async def {name}(t):
                turn = await t.send({prompt!r})
                {after}
                assert turn.message == {reply!r}
            """,
        )

    def run(self, *args, code=0):
        self.last = self.project.exp(*args, code=code)
        return "".join(each["evalId"][0] for each in self.last.executed)

    def dry(self, *args):
        self.slots = self.project.json("exp", "--dry", *args)["matrix"]
        return [each["reason"] for each in self.slots]

    def codes(self):
        return [
            each["code"] for each in self.last.diagnostics if each["code"] != "sandbox-not-isolated"
        ]

    def locator(self, name):
        return next(each["locator"] for each in self.last.finished if each["evalId"][0] == name)

    def blobs(self):
        with closing(sqlite3.connect(self.project.root / ".niceeval/record.sqlite")) as record:
            return [data for (data,) in record.execute("SELECT data FROM blobs")]


@pytest.fixture
def chain(project):
    return Chain(project)


def test_each_round_starts_empty_and_a_stale_eval_goes_on_from_stored_state(chain):
    chain.experiment(settings="sandbox='local', attempts=2")
    keep = (
        "mkdir -p empty ~/.memo; echo $ROUND > kept; ln -s kept link; echo $ROUND > ~/.memo/round"
    )
    big = "head -c 3000000 /dev/zero | tr '\\0' '\\377' > ~/.memo/big; chmod +x ~/.memo/big"
    chain.eval("a", "a", f"{keep}; {big}")

    assert chain.run() == "abcabc"
    assert chain.codes() == []
    assert chain.run() == ""
    look = '[ -d empty -a -x ~/.memo/big -a "$(cat link ~/.memo/round)" = "$ROUND\n$ROUND" ] &&'
    chain.eval("b", "3000000 a b", f"{look} wc -c < ~/.memo/big | tr -d ' '")

    assert chain.dry() == ["unchanged"] * 2 + ["stale"] * 4
    assert chain.slots[-1]["changed"] == ["predecessor"]
    assert chain.run() == "bcbc"
    assert chain.run() == ""


def test_added_removed_and_reordered_evals_make_the_later_ones_stale(chain):
    chain.run()
    chain.eval("d", "a b c d")
    assert chain.run() == "d"

    chain.eval("bb", "", script="true")
    assert chain.dry() == ["unchanged", "unchanged", "new", "stale", "stale"]
    (chain.project.root / "evals/eval_bb.py").unlink()
    assert chain.dry() == ["unchanged"] * 4
    (chain.project.root / "evals/eval_a.py").rename(chain.project.root / "evals/eval_e.py")
    assert chain.dry() == ["stale", "stale", "stale", "new"]
    assert "3 missing slots have a stale result" in chain.project.run("show", code=None).stdout


def test_persist_refuses_a_group_that_is_no_chain_and_warns_of_an_eval_in_none(chain):
    chain.eval("z", "z", settings="")
    chain.run("e", "z")
    assert chain.codes() == ["persist-unused"]
    chain.project.module("chain.py", "GROUP = ne.Group('g')")

    assert "ne.Group('g', chain=True)" in chain.project.run("exp", code=1).stderr


def test_times_are_kept_in_an_unbroken_chain_and_a_resumed_one(chain):
    times = "import os; [os.utime(it, (0, 1000.25)) for it in os.sys.argv[1:]]"
    show = "import os; print(*(os.stat(it).st_mtime for it in os.sys.argv[1:]))"
    paths = "made ~/.memo/old"
    chain.eval("a", "a", f"mkdir ~/.memo; touch {paths}; {sys.executable} -c '{times}' {paths}")
    chain.eval("b", "1000.25 1000.25 a b", f"{sys.executable} -c '{show}' {paths}")
    assert chain.run() == "abc"

    assert chain.run("e", "b", "--rerun", "all") == "b"


def test_temporary_files_reach_no_later_eval_and_a_package_cache_stops_no_resumption(chain):
    cache = "mkdir -p ../home/.cache/pip; echo 1 > ../home/.cache/pip/wheel"
    scratch = "await t.sandbox.write_text(await t.sandbox.scratch('x') + '/note', '1')"
    chain.eval("a", "a", f"echo 1 > $TMPDIR/note; {cache}", after=scratch)
    chain.eval("b", "a b", "cat ../*/note")
    assert chain.run() == "abc"

    assert chain.run("e", "b", "--rerun", "all") == "b"


def test_asking_a_cli_for_its_version_leaves_nothing_in_the_sandbox(chain):
    cli = chain.project.root / "cli"
    cli.write_text('#!/bin/sh\ntouch ~/started "$TMPDIR/started"; exec sh "$@"')
    cli.chmod(0o755)
    chain.experiment(agent=f"persist=['~/.memo'], executable='{cli}'")
    chain.run("e", "a")

    assert chain.dry() == ["unchanged", "new", "new"]


def test_a_packed_repository_is_stored_from_set_up_and_not_once_the_agent_repacks_it(chain):
    commit = "git add .; git -c user.name=a -c user.email=a@b commit -qm x"
    set_up = f"git init -q .; echo 1 > file; {commit}; git gc -q"
    chain.experiment(settings=f"sandbox=ne.get_sandbox('local').setup({set_up!r})")
    chain.eval("a", "a", f"echo 2 > file; {commit}")
    chain.run("e", "a")
    chain.eval("c", "a b c", f"echo $KEY > key; {commit}; git rm -q key; git gc -q")
    assert chain.run() == "bc"

    chain.eval("d", "a b c d")
    chain.dry()
    assert chain.slots[0]["restart"]["code"] == "secret"
    assert len([each for each in chain.blobs() if each.startswith(b"PACK")]) == 1


def test_what_the_agent_did_not_write_is_no_memory_and_a_lost_edit_is_warned_of(chain):
    chain.project.write("skills/tidy/SKILL.md", "Be tidy.")
    chain.project.write("shell.py", f"{ADAPTER}\n    routine_paths = ['~/.agents/*.log']\n")
    seed = "[ -e ~/.agents/seed ] || echo 1 > ~/.agents/seed"
    chain.experiment(agent=f"persist=['~/.agents'], skills=['skills/tidy'], post_setup={seed!r}")
    chain.eval("a", "", script="echo 1 > ~/.agents/a.log")
    chain.eval("b", "1", script="cat ~/.agents/seed")
    chain.run("e", "b")
    assert "is empty" in chain.project.run("show", code=None).stdout

    chain.eval("c", "", script="echo more >> ~/.agents/skills/tidy/SKILL.md")
    chain.eval("d", "", script="echo 1 > ~/.agents/skills/tidy/notes")
    chain.eval("e", "1", script="cat ~/.agents/skills/tidy/notes")
    chain.run()
    codes = [each["code"] for each in chain.last.diagnostics if each.get("evalId")]
    assert codes == ["persist-replaced"]


def test_a_rejected_call_that_names_a_persisted_path_is_warned_of(chain):
    refuse = """ctx.emit(ne.ToolCall("1", "Write", {"path": f"{home.path}/.memo/x"}))
            ctx.emit(ne.ToolResult("1", status="rejected"))
            lines = []"""
    adapter = ADAPTER.replace("lines = []", refuse)
    chain.project.write("shell.py", f"import niceeval_core as ne{adapter}")

    chain.run("e", "a")

    assert chain.codes() == ["persist-rejected"]


def test_a_baseline_has_no_memory_nor_finds_an_old_home_and_is_paired(chain):
    chain.experiment("base", "")
    chain.eval("b", "1 a b", "ls -d ~/../sh-home-* | grep -c .")

    chain.run(code=1)

    verdicts = [(it["experimentId"], it["verdict"]) for it in chain.last.finished]
    assert verdicts.count(("e", "passed")) == 3
    assert verdicts.count(("base", "failed")) == 2
    assert chain.project.json("compare", "base", "e")["wins"] == 2
    assert "evals before" not in chain.project.run("compare", "base", "e").stdout
    chain.eval("c", "c")
    assert chain.run("base", code=1) == "c"


def test_selecting_a_later_eval_brings_in_the_earlier_ones_and_reruns_only_itself(chain):
    assert chain.run("e", "b") == "ab"
    assert chain.codes() == ["chain-selected"]
    assert chain.run() == "c"
    assert chain.dry("e", "b", "--rerun", "all") == ["unchanged", "rerun"]
    assert chain.run("e", "b", "--rerun", "all") == "b"
    assert chain.dry() == ["unchanged", "unchanged", "stale"]
    assert chain.project.json("debug", "e", "c")["steps"]


@pytest.mark.parametrize(
    "ending",
    [
        {"after": "1 / 0"},
        {"after": "t.skip('no')"},
        {"also": "sleep 600", "settings": "group=GROUP, timeout=0.5"},
        {"also": "head -c 34000000 /dev/zero > ~/.memo/big"},
    ],
)
def test_no_eval_starts_after_one_that_left_no_whole_memory(chain, ending):
    chain.eval("b", "a b", **ending)

    assert chain.run(code=1) == "ab"

    assert chain.last.counts["unstarted"] == 1
    assert chain.last.counts["failed"] == 0
    assert chain.codes()[-1] == "chain-broken"
    assert ("32 MiB" in chain.last.diagnostics[-1]["message"]) == ("big" in str(ending))
    chain.eval("b", "a b")
    assert chain.run() == "bc"


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("head -c 34000000 /dev/zero > big", "too-large"),
        ("echo 1 > ../tmp/installed", "elsewhere"),
        ("mkdir ../tmp/.cache; echo 1 > ../tmp/.cache/k", "elsewhere"),
        ("mkdir ../tmp/build-0123456789ab", "elsewhere"),
        pytest.param(
            "sleep 600 >/dev/null 2>&1 &",
            "elsewhere",
            marks=pytest.mark.skipif(not os.path.isdir("/proc"), reason="it takes /proc to see"),
        ),
        ("pwd > where", "moved"),
        ("echo $KEY > key", "secret"),
    ],
)
def test_a_chain_that_cannot_be_resumed_runs_from_its_start(chain, script, code):
    chain.eval("a", "a", script)
    chain.run()
    chain.eval("c", "a b c", "true")

    assert chain.dry() == ["chain-restart", "chain-restart", "stale"]
    assert chain.slots[0]["restart"]["code"] == code
    assert "the chain runs from its start" in chain.project.run("exp", "--dry").stdout
    assert chain.run() == "abc"
    assert chain.codes() == ["chain-restart"]
    assert chain.run() == ""


def test_a_secret_in_the_memory_reaches_the_next_eval_and_not_the_record(chain, tmp_path):
    chain.eval("a", "a", "mkdir ~/.memo; printf '\\377\\0%s' $KEY > ~/.memo/db")
    chain.eval("b", "1 a b", "grep -ac $KEY ~/.memo/db")

    assert chain.run() == "abc"

    chain.project.run("export", tmp_path / "out")
    for folder in (chain.project.root / ".niceeval", tmp_path / "out"):
        files = [each for each in folder.rglob("*") if each.is_file()]
        assert files
        assert not any(KEY.encode() in each.read_bytes() for each in files)


def test_an_empty_path_and_a_link_are_warned_of_and_no_link_is_followed(chain, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("not the agent's")
    chain.experiment(agent="persist=['~/.memo', '~/way/file']")
    links = f"mkdir ~/.memo; ln -s {tmp_path}/outside ~/way; ln -s ~/way/file ~/.memo/link"
    chain.eval("a", "a", links)
    chain.eval("b", "notes a b", "ls ~/.memo")

    chain.run()

    assert set(chain.codes()) == {"persist-empty", "persist-link"}
    assert not any("~/.memo is" in each["message"] for each in chain.last.diagnostics)
    assert b"not the agent's" not in chain.blobs()
    assert chain.run() == ""
    assert chain.codes() == ["persist-empty"]


def test_a_folder_that_is_named_after_the_workdir_follows_it(chain):
    chain.experiment(agent="persist=['~/.memo', '~/projects/*/memory']")
    folder = 'm=~/projects/$(pwd | sed "s/[^A-Za-z0-9]/-/g")/memory'
    chain.eval("a", "a", f"{folder}; mkdir -p $m; echo kept > $m/file; pwd > $m/../transcript")
    chain.run()
    chain.eval("c", "kept a b c", f"{folder}; cat $m/file $m/../transcript")

    assert chain.run() == "c"


def test_an_agent_whose_state_cannot_be_seen_always_starts_again(chain):
    chain.project.module(
        "experiments/e.py",
        """
        notes = []

        def reply(prompt):
            notes.append(prompt.split("echo ")[-1][0])
            return " ".join(notes)

        experiment = ne.Experiment(agent=ne.agent(reply))
        """,
    )
    chain.run()
    chain.eval("c", "a b c", after="pass")
    assert chain.run("--regrade") == "c"
    chain.eval("c", "a b c", "true")

    assert chain.run() == "abc"


def test_a_change_to_the_grading_of_an_earlier_eval_costs_no_agent_run(chain):
    chain.eval("c", "a b c", settings="group=GROUP, regrade=False")
    chain.run()
    chain.eval("a", "a", after="assert turn.message")

    assert chain.run("--regrade") == "a"
    assert chain.codes() == ["regrade-workdir-only"]
    chain.eval("b", "a b", after="assert turn.message")
    assert chain.run("--regrade") == "b"
    chain.project.run("clean", "--superseded", "--yes")
    chain.eval("c", "a b c", "true")
    assert chain.run() == "c"


def test_a_regrading_that_leaves_something_else_does_not_keep_the_later_results(chain):
    clear = "await t.sandbox.shell('rm -f hidden'); "
    chain.project.write(
        "evals/eval_b.py",
        chain.project.read("evals/eval_b.py").replace("turn = ", f"{clear}turn = "),
    )
    chain.run()
    chain.eval("a", "a", after="await t.sandbox.write_text('hidden', '')")
    assert chain.run("--regrade") == "ab"
    assert chain.dry() == ["unchanged"] * 3

    chain.eval("a", "a", after="await t.sandbox.write_text('answer', '')")
    assert chain.run("--regrade", code=1) == "a"
    assert chain.codes()[-2:] == ["regrade-workspace-differs", "regrade-predecessor"]
    assert chain.dry() == ["chain-restart", "stale", "stale"]


def test_a_chain_goes_on_from_an_eval_whose_grading_crashed_and_was_mended(chain):
    chain.eval("a", "a", after="1 / 0")
    chain.run(code=1)
    chain.eval("a", "a")

    assert chain.run("--regrade", code=1) == "a"
    assert chain.run() == "bc"


def test_a_regrading_with_fewer_turns_does_not_vouch_for_the_memory(chain):
    chain.eval("a", "a", after="await t.send('echo more > ~/.memo/more')")
    chain.run()
    chain.eval("a", "a")

    assert chain.run("--regrade", code=1) == "a"
    assert chain.dry() == ["chain-restart", "stale", "stale"]


def test_accept_brings_the_later_evals_back_and_cannot_change_what_one_was_built_on(chain):
    chain.run()
    a, b, c = map(chain.locator, "abc")
    chain.eval("a", "a", "true")
    chain.eval("b", "a b", "true")

    assert "accept-ineligible" in chain.project.run("accept", b, "--json", code=1).stdout
    assert f"accept {a} {b}\n" in chain.project.run("exp", "--dry").stdout
    chain.project.run("accept", a, b)
    assert chain.dry() == ["accepted", "accepted", "unchanged"]
    assert chain.run("e", "b", "--rerun", "all") == "b"
    assert " accept @" not in chain.project.run("exp", "--dry").stdout
    chain.project.run("accept", c, code=1)


def test_an_eval_that_leaves_its_chain_is_stale(chain):
    chain.experiment(settings="sandbox='local', evals=['a', 'b']")
    chain.run()
    chain.experiment(settings="sandbox='local', evals=['b']")

    assert chain.dry() == ["stale"]


@pytest.mark.slow
def test_running_a_chain_again_buys_no_verdict(chain, tmp_path):
    def warnings():
        return [each["code"] for each in chain.project.json("show")["warnings"]]

    chain.eval("b", "a b", f"cat {tmp_path}/luck")
    (tmp_path / "luck").write_text("bad\n")
    chain.run(code=1)
    (tmp_path / "luck").write_text("")

    assert chain.run("e", "a", "--rerun", "all") == "a"
    assert chain.run("e") == "bc"

    for _round in range(2):
        assert "rerolled" in warnings()
        chain.project.run("clean", "--superseded", "--yes")
    chain.eval("a", "a", "true")
    chain.run("e")
    assert "rerolled" not in warnings()


def test_imported_results_are_reused_but_not_resumed_from(chain, tmp_path):
    chain.run()
    chain.project.run("export", tmp_path / "out")
    shutil.rmtree(chain.project.root / ".niceeval")
    chain.project.run("import", tmp_path / "out")

    assert chain.dry() == ["unchanged"] * 3
    chain.eval("c", "a b c", "true")
    assert chain.dry() == ["chain-restart", "chain-restart", "stale"]
    assert chain.slots[0]["restart"]["code"] == "not-stored"


def test_clean_removes_superseded_state_and_a_damaged_file_is_not_restored(chain):
    chain.eval("a", "a", "mkdir ~/.memo; printf old > ~/.memo/file")
    chain.run()
    chain.eval("a", "a", "mkdir ~/.memo; printf new > ~/.memo/file")
    chain.run()
    chain.project.run("clean", "--superseded", "--yes")
    assert {b"old", b"new"} & set(chain.blobs()) == {b"new"}

    with closing(sqlite3.connect(chain.project.root / ".niceeval/record.sqlite")) as record, record:
        record.execute("UPDATE blobs SET data=? WHERE data=?", (b"bad", b"new"))
    chain.eval("d", "a b c d")
    assert chain.run() == "abcd"


def held_in_b(chain, tmp_path, also=""):
    wait = f"touch {tmp_path}/in-b; until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    chain.eval("b", "a b", f"{also}\n{wait}")
    process = chain.project.start("exp", "--json")
    until((tmp_path / "in-b").exists)
    return process


def test_a_killed_run_goes_on_from_the_last_finished_eval(chain, tmp_path):
    with held_in_b(chain, tmp_path, "echo half >> ~/.memo/other") as process:
        process.kill()
    (tmp_path / "go").touch()

    assert chain.run() == "bc"


def test_a_second_invocation_waits_for_the_whole_round_and_pays_for_nothing(chain, tmp_path):
    chain.eval("a", "a", "echo 1 > ../tmp/cannot-be-restored")
    with held_in_b(chain, tmp_path) as first, chain.project.start("exp", "--json") as second:
        try:
            second.stdout.readline()
            chain.dry()
        finally:
            (tmp_path / "go").touch()
        receipts = [json.loads(it.stdout.read().splitlines()[-1]) for it in (first, second)]

    assert all(each["locked"] for each in chain.slots)
    assert [(it["counts"]["executed"], it["counts"]["passed"]) for it in receipts] == [
        (3, 3),
        (0, 3),
    ]


@pytest.mark.slow
def test_a_container_is_restored_unless_something_changed_outside_its_workdir(chain, engine):
    chain.experiment(settings=f"sandbox=ne.get_sandbox('docker', image={IMAGE!r})")
    chain.eval("a", "a", "pwd > where")
    chain.eval("c", "a b c", "test -s where || exit; touch /etc/changed")
    chain.run()
    chain.eval("b", "a b", "true")
    assert chain.run() == "bc"

    chain.eval("d", "a b c d")
    chain.dry()
    assert "/etc/changed" in chain.slots[0]["restart"]["message"]

    chain.experiment(
        settings=f"sandbox=ne.get_sandbox('docker', image={IMAGE!r}, workdir='/dev/shm')"
    )
    chain.run("e", "a")
    chain.dry()
    assert "mounted" in chain.slots[0]["restart"]["message"]


@pytest.mark.parametrize(
    ("agent", "settings"),
    [("mcp_servers={'m': {'url': 'http://localhost/mcp'}}", ""), ("", "shared_state='notes'")],
)
def test_a_chain_whose_memory_may_be_in_a_service_is_not_resumed(chain, agent, settings):
    chain.experiment(agent=agent, settings=f"sandbox='local', {settings}")
    chain.run("e", "a")

    assert chain.dry() == ["chain-restart", "new", "new"]


def test_a_budget_stops_a_chain_between_its_evals(chain):
    chain.project.write("niceeval.toml", "pricing.m = {input = 1, output = 1}")
    chain.project.module(
        "experiments/e.py",
        """
        reply = lambda prompt: ne.Turn("", usage=ne.Usage(input_tokens=10**6, output_tokens=0))
        experiment = ne.Experiment(agent=ne.agent(reply), model="m", budget=1.5)
        """,
    )

    assert chain.run(code=1) == "ab"
    assert chain.codes() == ["budget-exhausted"]


def test_early_exit_is_refused_where_it_would_cut_a_chain(chain):
    refused = chain.project.run("exp", "--attempts", "2", "--early-exit", code=1)

    assert "--no-early-exit" in refused.stderr


def test_a_wrapper_that_hides_persist_is_refused(chain):
    chain.project.module("chain.py", "GROUP = ne.Group('g')")
    chain.project.write("shell.py", f"{ADAPTER}\n    persist = None\n")

    chain.run(code=1)

    assert "cannot see this agent's persist=" in chain.last.finished[0]["error"]["message"]
