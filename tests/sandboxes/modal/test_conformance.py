import os

import pytest

from niceeval_core.extend import SandboxSpec
from niceeval_sandbox_modal import ModalProvider
from niceeval_testkit import SANDBOX_CHECKS

each_check = pytest.mark.parametrize("check", SANDBOX_CHECKS, ids=lambda check: check.name)


@each_check
async def test_the_provider_conforms_on_the_stand_in(check, provider, standin):
    await check.run(provider, SandboxSpec())

    assert standin.running == []


@each_check
async def test_the_provider_conforms_on_the_live_service(check):
    id, secret = (os.environ.get(f"NICEEVAL_LIVE_MODAL_TOKEN_{part}") for part in ("ID", "SECRET"))
    if not (id and secret):
        pytest.skip("set NICEEVAL_LIVE_MODAL_TOKEN_ID and _SECRET to run on Modal, at your cost")
    provider = ModalProvider(app="niceeval-conformance", token_id=id, token_secret=secret)

    await check.run(provider, SandboxSpec(lifetime_seconds=600))
