"""Which images a Dockerfile builds on, and what is known of them with no engine."""

import pytest

from niceeval_core.extend import SandboxSpec
from niceeval_sandbox_docker import DockerProvider
from niceeval_sandbox_docker.dockerfiles import base_images


@pytest.mark.parametrize(
    ("text", "bases"),
    [
        ("FROM a:1", ["a:1"]),
        ("from scratch\n", []),
        ("# FROM no\nFROM --platform=$BUILDPLATFORM \\\n  # why\n  a AS b\r\nFROM B\n", ["a"]),
        ("FROM node AS node\nFROM node\n", ["node"]),
        ('ARG V=1 W="a:$V"\nFROM $W\nARG V=2\nFROM b:${V}\n', ["a:1", "b:1"]),
        ("ARG GIVEN=no\nARG NONE\nFROM a:${GIVEN}\nFROM ${NONE:-b}${GIVEN:+c}", ["a:yes", "bc"]),
        ("FROM a AS x\nCOPY --from=x . .\nCOPY --from=0 . .\nCOPY --from=b:2 . .", ["a", "b:2"]),
        ("FROM a\nRUN --mount=type=bind,from=b,target=/b tool --from=c\n", ["a", "b"]),
        ("FROM a\nRUN python <<'END'\nfrom os import x\nEND\nFROM b\n", ["a", "b"]),
        ("FROM a\nRUN echo $((1<<n))\nFROM b\n", ["a", "b"]),
        ("ARG A='open\nFROM $UNSET\nFROM --platform=x\n", []),
    ],
)
def test_the_bases_of_a_dockerfile(text, bases):
    assert base_images(text, {"GIVEN": "yes"}) == bases


def test_with_no_engine_nothing_is_known_and_nothing_is_said(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")

    assert DockerProvider().image_ids(SandboxSpec(image="a:1")) == {}
    assert capfd.readouterr() == ("", "")
