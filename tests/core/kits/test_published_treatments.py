"""Skills without their answer keys, and MCP servers from a file, through an adapter for `sh`."""

import json

import pytest

import niceeval_core as ne
from niceeval_core.kits.cli_agent.hooks import HookCommands
from support.repositories import commit
from support.shell_agent import Shell, define

# Everything that the attempt has put in the sandbox lies beside the home.
FIND_THE_ANSWER = 'grep -rl "pear-[q]uince" "$HOME/.."; find "$HOME/.." -name .git; echo searched'


def test_a_skills_evals_neither_reach_the_agent_nor_count(project):
    project.write("skills/tidy/SKILL.md", "Sort the list.")
    project.write("skills/tidy/notes/evals/how.md", "Part of the skill.")
    project.write("plugins/k[1]/skills/s[1]/SKILL.md", "Sort the list.")
    keys = ["skills/tidy/evals/a.json", "plugins/k[1]/evals/a", "plugins/k[1]/skills/s[1]/evals/a"]
    for key in keys[1:]:
        project.write(key, "pear-quince")
    commit(project.root / "skills/tidy", {"evals/a.json": "pear-quince"})
    prompt = f"{FIND_THE_ANSWER}; cat ~/.agents/skills/tidy/notes/evals/how.md"
    settings = "skills=['skills/tidy'], plugins=['plugins/k[1]']"
    define(project, settings, prompt, "searched Part of the skill.")

    run = project.exp()
    assert run.counts["passed"] == 1
    assert "inputs-unmatched" not in [each["code"] for each in run.diagnostics]
    for key in keys:
        project.write(key, "edited")
        project.write(f"{key}.more", "added")
    assert project.json("exp", "--dry")["reused"] == 1
    project.write("skills/tidy/more.md", "added")
    assert "skills/tidy/more.md" in project.json("exp", "--dry")["matrix"][0]["changed"]


def test_a_skills_first_evals_make_nothing_stale(project):
    project.write("skills/tidy/SKILL.md", "Sort the list.")
    define(project, "skills=['skills/tidy']")
    project.exp()
    project.write("skills/tidy/evals/evals.json", "{}")
    assert project.json("exp", "--dry")["reused"] == 1


def test_a_repositorys_checkout_keeps_no_answer_key(project):
    files = {f"skills/{name}/SKILL.md": "Body." for name in ("a", "evals")}
    commit(project.root.parent / "repo", files | {"skills/a/evals/evals.json": "pear-quince"})
    skills = "skills=[{'repository': '../repo', 'ref': 'HEAD', 'path': 'skills'}]"
    define(project, skills, f"{FIND_THE_ANSWER}; ls ~/.agents/skills", "searched a evals")
    assert project.exp().counts["passed"] == 1


def test_a_link_to_another_part_of_the_project_arrives_as_what_it_leads_to(project):
    project.write("shared/SKILL.md", "linked")
    project.write("shared/lib/a", "folder")
    project.write("../private", "pear-quince")
    (skill := project.root / "skills/tidy").mkdir(parents=True)
    links = {"SKILL.md": "shared/SKILL.md", "lib": "shared/lib", "up": "", "out": "../private"}
    for name, target in links.items():
        (skill / name).symlink_to(f"../../{target}")
    prompt = f"cd ~/.agents/skills/tidy; cat SKILL.md lib/a; echo; {FIND_THE_ANSWER}"
    define(project, "skills=['skills/tidy']", prompt, "linkedfolder searched")

    assert project.exp().counts["passed"] == 1
    project.write("shared/lib/a", "edited")
    assert project.json("exp", "--dry")["reused"] == 0


def test_a_servers_variables_count_and_its_tokens_do_not(project):
    def servers(token):
        env = {"A": "${NOTES_TOKEN}", "API_KEY": token}
        server = {"command": "sh", "args": ["${REGION}:${NOTES_TOKEN}:${HOME}"], "env": env}
        project.write(".mcp.json", json.dumps({"mcpServers": {"notes": server}}))

    servers("made-up-in-the-file")
    project.write(".env", "REGION=north\n")
    prompt = 'echo "$SERVER" >&2; [ "${SERVER##*:}" = "$HOME" ] && echo "${SERVER%%:*}"'
    define(project, "mcp_servers='.mcp.json'", prompt, "north")

    assert project.exp(env={"NOTES_TOKEN": "made-up-token"}).counts["passed"] == 1
    servers("renewed-in-the-file")
    assert project.json("exp", "--dry", env={"NOTES_TOKEN": "renewed-token"})["reused"] == 1
    assert project.json("exp", "--dry")["reused"] == 1
    assert "'notes' needs NOTES_TOKEN" in project.run("doctor").stdout
    project.write(".env", "REGION=south\n")
    [row] = project.json("exp", "--dry", env={"NOTES_TOKEN": "renewed-token"})["matrix"]
    assert row["changed"] == ["agent.mcp_servers.notes.variables.REGION"]
    stored = b"".join(
        f.read_bytes() for f in (project.root / ".niceeval").rglob("*") if f.is_file()
    )
    assert b"made-up" not in stored

    [unset] = project.exp(code=None).finished
    assert unset["verdict"] == "errored"
    assert "'notes' needs NOTES_TOKEN" in unset["error"]["message"]


SERVERS = {"a": {"type": "stdio", "command": "x", "args": ["é"], "autoApprove": [], "url": ""}}


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(SERVERS).encode(),
        json.dumps({"$schema": "s", "mcpServers": SERVERS}, indent=1)
        .replace("\n", "\r\n")
        .encode("utf-8-sig"),
        json.dumps({"mcpServers": SERVERS}, ensure_ascii=False).encode("utf-16"),
    ],
    ids=["flat", "bom-and-crlf", "utf-16"],
)
def test_a_file_gives_the_same_servers_as_python(tmp_path, data):
    (file := tmp_path / ".mcp.json").write_bytes(data)
    plain = Shell(mcp_servers={"a": {"command": "x", "args": ["é"]}})
    assert Shell(mcp_servers=file).identity() == plain.identity()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "cannot use this path"),
        ('{"mcpServers": {},}', "not JSON: .* line 1"),
        ("[]", "must map names to servers"),
        ('{"servers": {"a": {"command": "x"}}}', "'servers' needs either a command or a url"),
        ('{"a": {"command": "x", "env": {"PORT": 1}}}', "cannot use its 'env'"),
        ('{"a": {"command": "x", "type": "http"}}', "cannot use its 'type'"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(tmp_path, text, words):
    file = tmp_path / ".mcp.json"
    if text:
        file.write_text(text)
    with pytest.raises(ne.ConfigError, match=words) as refused:
        Shell(mcp_servers=file)
    assert str(refused.value.where).endswith(".mcp.json")


def test_a_type_of_server_that_the_cli_lacks_is_refused():
    with pytest.raises(ne.ConfigError, match="Shell cannot use the MCP server 'a': type='sse'"):
        Shell(mcp_servers={"a": {"type": "sse", "url": "https://a.example"}})


def test_a_token_that_a_servers_arguments_hand_on_is_a_secret(monkeypatch):
    monkeypatch.setenv("CTX", "made-up-three")
    args = ["--header", "Authorization: Bearer made-up-one", "-e", "GITHUB_TOKEN=made-up-two"]
    args += ["--header=X-Api-Key:${CTX}", "-e", "REGION=somewhere-north"]
    agent = Shell(mcp_servers={"a": {"command": "x", "args": args}})
    assert {"made-up-one", "made-up-two", "made-up-three"} <= set(agent.secrets())
    assert "made-up" not in (identity := json.dumps(agent.identity()))
    assert "somewhere-north" in identity


@pytest.mark.parametrize(
    ("command", "exit_code", "stderr", "is_dead"),
    [
        ("lint --fix", 127, "/bin/sh: 1: lint: not found", True),
        ("lint --fix", 127, "zsh:1: command not found: lint", True),
        ("${ROOT}/a.sh", 126, "bash: /p/a.sh: /bin/sh^M: bad interpreter: No such file", True),
        ("${ROOT}/a.js", 127, "/usr/bin/env: 'node': No such file or directory", True),
        ("node ${ROOT}/a.js", 1, "node:loader:1\nError: Cannot find module '/p/a.js'", True),
        ("python3 -m my_hook", 1, "/usr/bin/python3: No module named my_hook", True),
        ("sh a.sh", 2, "sh: 0: cannot open a.sh: No such file", True),
        ("http://localhost:9/hook", None, "connect ECONNREFUSED 127.0.0.1:9", True),
        ("sh build.sh", 127, "build.sh: 1: pyhton: not found", False),
        ("cat NOTES.md", 1, "cat: NOTES.md: No such file or directory", False),
        ("npx tsc", 2, "a.ts(1,1): error TS2307: Cannot find module './b'", False),
    ],
)
def test_a_hook_is_dead_only_if_it_lacks_what_it_names(command, exit_code, stderr, is_dead):
    assert HookCommands().could_not_start(command, exit_code, stderr) is is_dead
