"""The examples in every Markdown page are run. Write a page by these conventions.

Each page has one empty project, and its fenced blocks are taken from the top down:

- A block whose first line is a comment with a path, such as `# evals/eval_x.py` or
  `# niceeval.toml`, is written there. A Python file with no import gets `ne` and the matchers.
- A `csv` block is the file that the latest `load_cases("...")` above it names.
- In a `console` block each `$ niceeval ...` line is run. It must exit with 0, or with the code in
  a closing `# exits 1`. The lines under it must be lines of its output, in any order; `...` stands
  for any text, and durations and spacing may differ. A locator stands for the real one in the
  output line that first showed it.
- A file at the top of the project that calls `ne.open_record` or `ne.run` is also run as a script.
- Other Python blocks must compile. `sh` and `text` blocks are not run: use them for what needs a
  key, installs something, or is only a pattern.

In the end all the page's files must load. If it has evals and no experiment, they run against a
stand-in agent and must not be errored; those that check out a repository are only loaded.
"""

import ast
import os
import re
import shlex
import subprocess
import sys
from urllib.parse import unquote

import pytest

from support.claude import claude_binary
from support.projects import CHECKOUT, NICEEVAL

MANUAL = sorted(CHECKOUT.glob("docs/*.md"))
OTHERS = ("README.md", "docs/examples/*/README.md", "[!.]*/*/README.md")
PAGES = sorted({*MANUAL, *(page for pattern in OTHERS for page in CHECKOUT.glob(pattern))})
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)(?:\s|$)")
LOCATOR = re.compile(r"@[0-9A-Z]{13}")
DURATION = re.compile(r"\b[\d.]+m?s\b")
STAND_IN = """
    from pathlib import Path

    experiment = ne.Experiment(
        agent=ne.agent(lambda prompt: "It is 21 °C in Beijing.", reports_tools=True),
        sandbox="local",
        evals=lambda each: ".checkout(" not in Path(each.path).read_text(),
    )
"""


def name_of(page):
    return str(page.relative_to(CHECKOUT))


def tidy(line):
    return DURATION.sub("1s", " ".join(line.split()))


def replay(project, transcript, locators):
    for exchange in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        typed, *shown = exchange.splitlines()
        program, *args = shlex.split(typed, comments=True)
        assert program == "niceeval", f"put `{typed}` in an sh block"
        code = int(stated[1]) if (stated := re.search(r"# exits (\d+)$", typed)) else 0
        done = project.run(*(locators.get(word, word) for word in args), code=code)
        output = done.stdout + done.stderr
        printed = [tidy(line) for line in output.splitlines()]
        for line in filter(None, map(tidy, shown)):
            pattern = LOCATOR.sub(f"({LOCATOR.pattern})", re.escape(line)).replace(r"\.\.\.", ".*")
            found = next(filter(None, (re.fullmatch(pattern, each) for each in printed)), None)
            assert found, f"`{typed}` does not print `{line}`:\n{output}"
            for written, real in zip(LOCATOR.findall(line), found.groups(), strict=True):
                locators.setdefault(written, real)


def with_claude_code(page):
    return page.name == "memory.md"


@pytest.mark.parametrize(
    "page",
    [pytest.param(it, marks=pytest.mark.slow if with_claude_code(it) else ()) for it in PAGES],
    ids=name_of,
)
def test_the_examples_work(page, project):
    text, locators = page.read_text(), {}
    (project.root / "experiments").rmdir()
    # As for a reader, so that the commands it prints start with plain `niceeval`.
    project.env["PATH"] = os.pathsep.join([os.path.dirname(NICEEVAL), project.env["PATH"]])
    if with_claude_code(page):
        project.env["PATH"] = f"{os.path.dirname(claude_binary())}:{project.env['PATH']}"
    for block in BLOCK.finditer(text):
        language, body = block.groups()
        if language == "console":
            replay(project, body, locators)
        elif language == "csv":
            project.write(re.findall(r'load_cases\("(.+?)"', text[: block.start()])[-1], body)
        elif named := FILE_NAME.match(body):
            is_bare = language == "python" and "import " not in body
            (project.module if is_bare else project.write)(named[1], body)
            if "/" not in named[1] and re.search(r"ne\.(open_record|run)\(", body):
                subprocess.run([sys.executable, named[1]], cwd=project.root, check=True)
        elif language == "python":
            compile(body, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)

    if (project.root / "experiments").exists():
        assert project.json("exp", "list")["experiments"]
    elif (project.root / "evals").exists():
        project.module("experiments/stand_in.py", STAND_IN)
        ran = project.exp("--allow-failures")
        assert [each["error"] for each in ran.finished if each["error"]] == []


def prose(page):
    return BLOCK.sub("", page.read_text())


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [unquote(target) for target in targets if not re.match(r"\w+:", target)]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_every_page_of_the_manual():
    assert {f"docs/{page.name}" for page in MANUAL} <= set(links(CHECKOUT / "README.md"))


def test_the_cli_page_has_every_flag_of_the_cores_commands(project):
    text = (CHECKOUT / "docs/cli.md").read_text()
    commands = (
        "init",
        "list",
        "exp",
        "show",
        "compare",
        "accept",
        "clean",
        "debug",
        "plugins",
        "doctor",
    )
    helps = "".join(project.run(command, "--help").stdout for command in commands)

    assert set(re.findall(r"--[a-z-]+", helps)) <= set(re.findall(r"--[a-z-]+", text))
