"""Which Compose variables are refused, and that a refusal names every task. No Docker is needed."""

import pytest

import niceeval_core as ne
from niceeval_harbor.config import read_config
from niceeval_harbor.task import read_task
from support.harbor_tasks import add_experiments

IMAGE = '[environment]\ndocker_image = "any"\n'

SSE_SERVER = '[[environment.mcp_servers]]\nname = "s"\ntransport = "sse"\nurl = "http://s/"'


def write_task(project, name, toml):
    for path, text in {"task.toml": toml, "instruction.md": "Go.", "tests/test.sh": ":"}.items():
        project.write(f"evals/{name}/{path}", text)
    return project.root / "evals" / name


@pytest.mark.parametrize(
    ("value", "refused"),
    [
        ("${A:-a} ${A-a} ${A:+a} ${A+a} ${A:-} ${A:-${B:-b}} $${A}", None),
        ("${A:-${B}}", "B"),
        ("${A:?needed}", "A"),
        ("$A-b", "A"),
        ("${OF_THE_TASK:-a}", "OF_THE_TASK"),
        ("${HOME:-/root}", "HOME"),
    ],
)
def test_a_variable_needs_a_default_that_compose_will_use(project, value, refused):
    folder = write_task(project, "it", IMAGE + 'env = { OF_THE_TASK = "b" }')
    compose = f"services: {{main: {{environment: ['X={value}']}}}}"
    project.write("evals/it/environment/docker-compose.yaml", compose)
    config = read_config(folder / "task.toml", {})
    if refused is None:
        assert read_task(folder, config).container.layer.requires["service"] == "main"
    else:
        with pytest.raises(ne.ConfigError, match=f"the variable {refused} in"):
            read_task(folder, config)


def test_a_refusal_names_the_tasks_of_all_experiments_up_to_a_limit(project):
    write_task(project, "a", IMAGE + "gpus = 1")
    write_task(project, "b", IMAGE + SSE_SERVER)
    write_task(project, "fine", IMAGE)
    add_experiments(project, "nop", "zcode")

    said = project.run("exp", "--dry", code=1).stderr
    assert "evals/a/task.toml: this task needs `gpus = 1`" in said
    assert "    b: ZCode cannot use the MCP server 's': type='sse'\n" in said
    assert "fine" not in said

    for number in range(22):
        write_task(project, f"more{number:02}", IMAGE + 'os = "windows"')
    said = project.run("exp", "nop", "--dry", code=1).stderr
    assert ("more19: " in said, "more20" in said, "and 2 more" in said) == (True, False, True)
