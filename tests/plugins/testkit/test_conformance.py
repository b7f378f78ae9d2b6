import pytest

from niceeval_core.builtin.local import LocalProvider
from niceeval_testkit import SANDBOX_CHECKS


@pytest.mark.parametrize("check", SANDBOX_CHECKS, ids=lambda check: check.name)
async def test_the_local_provider_keeps_every_promise(check):
    await check.run(LocalProvider(), timeout=8)
