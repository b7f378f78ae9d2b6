import os

import pytest

from niceeval_core.extend import SandboxSpec
from niceeval_sandbox_modal import ModalProvider
from niceeval_testkit import SANDBOX_CHECKS
from support import needs
from support.modal_containers import IS_ROOT

CHANGE_USER = ("a_command_runs_as_its_user", "the_specs_user_runs_commands_and_owns_files")
NOT_OFFERED = {
    "a_terminal_command_is_a_list_of_words",
    "the_host_folder_holds_the_workdir_and_goes_with_it",
    "destroy_ends_what_runs_on_the_host",
}
each_check = pytest.mark.parametrize("check", SANDBOX_CHECKS, ids=lambda check: check.name)


@each_check
async def test_the_provider_conforms_on_the_stand_in(check, provider, standin):
    if check.name in CHANGE_USER and not IS_ROOT:
        needs.missing("the stand-in has other users only when it runs as root")

    applies = await check.run(provider, SandboxSpec())

    assert standin.running == []
    assert applies == (check.name not in NOT_OFFERED)


@each_check
async def test_the_provider_conforms_on_the_live_service(check):
    id, secret = (os.environ.get(f"NICEEVAL_LIVE_MODAL_TOKEN_{part}") for part in ("ID", "SECRET"))
    if not (id and secret):
        pytest.skip("set NICEEVAL_LIVE_MODAL_TOKEN_ID and _SECRET to run on Modal, at your cost")
    provider = ModalProvider(app="niceeval-conformance", token_id=id, token_secret=secret)

    applies = await check.run(provider, SandboxSpec(lifetime_seconds=600))

    assert applies == (check.name not in NOT_OFFERED)
