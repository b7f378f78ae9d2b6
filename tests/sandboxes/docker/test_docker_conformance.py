import pytest

from niceeval_core.extend import SandboxSpec
from niceeval_sandbox_docker import DockerProvider
from niceeval_testkit import SANDBOX_CHECKS
from support.docker import IMAGE

NOT_OFFERED = {
    "the_host_folder_holds_the_workdir_and_goes_with_it",
    "destroy_ends_what_runs_on_the_host",
}


@pytest.mark.parametrize("check", SANDBOX_CHECKS, ids=lambda check: check.name)
async def test_docker_keeps_the_promises_of_a_provider(engine, check):
    applies = await check.run(DockerProvider(), SandboxSpec(image=IMAGE))

    assert applies == (check.name not in NOT_OFFERED)
