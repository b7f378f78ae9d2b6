import os

import pytest

from niceeval_core.extend import SandboxSpec
from niceeval_sandbox_vercel import VercelProvider
from niceeval_testkit import SANDBOX_CHECKS
from support import needs
from support.modal_containers import IS_ROOT

AS_ANOTHER_USER = {"a_command_runs_as_its_user", "the_specs_user_runs_commands_and_owns_files"}
NOT_OFFERED = {
    "prepare_keeps_the_rest_of_the_spec",
    "a_terminal_command_is_a_list_of_words",
    "the_host_folder_holds_the_workdir_and_goes_with_it",
    "destroy_ends_what_runs_on_the_host",
}


@pytest.mark.parametrize("check", SANDBOX_CHECKS, ids=lambda check: check.name)
async def test_a_promise_is_kept_on_the_stand_in(check, provider, service):
    if check.name in AS_ANOTHER_USER and not IS_ROOT:
        needs.missing("the stand-in has other users only when it runs as root")

    applies = await check.run(provider, SandboxSpec(), timeout=60)

    assert [name for name in service.boxes if not name.startswith("niceeval-cache-")] == []
    assert applies == (check.name not in NOT_OFFERED)


@pytest.mark.skipif(
    not os.environ.get("NICEEVAL_LIVE_VERCEL"),
    reason="set NICEEVAL_LIVE_VERCEL to spend money on Vercel",
)
@pytest.mark.timeout(3600)
async def test_every_promise_is_kept_on_the_live_service():
    provider = VercelProvider()

    assert {each.name for each in SANDBOX_CHECKS if not await each.run(provider)} == NOT_OFFERED
