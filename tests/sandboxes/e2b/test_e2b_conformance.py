import os

import pytest

from niceeval_core.extend import SandboxSpec
from niceeval_sandbox_e2b import E2BProvider
from niceeval_testkit import SANDBOX_CHECKS

LIVE_KEY = os.environ.get("NICEEVAL_LIVE_E2B_KEY")
AS_ANOTHER_USER = {"a_command_runs_as_its_user", "the_specs_user_runs_commands_and_owns_files"}
NOT_OFFERED = {
    "a_terminal_command_is_a_list_of_words",
    "the_host_folder_holds_the_workdir_and_goes_with_it",
    "destroy_ends_what_runs_on_the_host",
}


@pytest.mark.parametrize("check", SANDBOX_CHECKS, ids=lambda check: check.name)
async def test_a_promise_is_kept_on_the_stand_in(check, provider, service):
    if check.name in AS_ANOTHER_USER and os.geteuid() != 0:
        pytest.skip("the stand-in can become another user only as root")

    applies = await check.run(provider, SandboxSpec(), timeout=20)

    assert service.machines == {}
    assert applies == (check.name not in NOT_OFFERED)


@pytest.mark.skipif(not LIVE_KEY, reason="set NICEEVAL_LIVE_E2B_KEY to spend money on E2B")
@pytest.mark.timeout(3600)
async def test_every_promise_is_kept_on_the_live_service(clean_environment):
    provider = E2BProvider(api_key=LIVE_KEY)

    assert {
        c.name for c in SANDBOX_CHECKS if not await c.run(provider, SandboxSpec())
    } == NOT_OFFERED
