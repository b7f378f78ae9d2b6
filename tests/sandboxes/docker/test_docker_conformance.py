import pytest

from niceeval_core.extend import SandboxSpec
from niceeval_sandbox_docker import DockerProvider
from niceeval_testkit import SANDBOX_CHECKS
from support.docker import IMAGE


@pytest.mark.parametrize("check", SANDBOX_CHECKS, ids=lambda check: check.name)
async def test_docker_keeps_the_promises_of_a_provider(engine, check):
    await check.run(DockerProvider(), SandboxSpec(image=IMAGE))
