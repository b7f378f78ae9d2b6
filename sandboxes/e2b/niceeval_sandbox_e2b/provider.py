"""The provider: its settings and checks. It loads the SDK only when it is first used."""

import math
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import attrs

import niceeval_core as ne
from niceeval_core.extend import RemoteProvider, SandboxSpec
from niceeval_sandbox_e2b.constants import KEY_FIX, LOOP, TEMPLATE_SCHEME

if TYPE_CHECKING:
    from niceeval_sandbox_e2b.account import Account

# Creates a second, and the longest life in seconds.
_PLANS = {"hobby": (1, 3600), "pro": (5, 24 * 3600)}


class E2BProvider(RemoteProvider["Account"]):
    """Sandboxes in E2B's cloud. `plan` gives the defaults of the two limits."""

    def __init__(
        self,
        *,
        api_key: str | None = None,
        plan: str = "hobby",
        creates_per_second: float | None = None,
        max_lifetime_seconds: float | None = None,
    ) -> None:
        if not isinstance(plan, str) or plan not in _PLANS:
            raise _refusal(f"there is no plan {plan!r}", f"use one of: {', '.join(_PLANS)}")
        if not isinstance(api_key, str | None):
            raise _refusal("`api_key` must be a string", "leave it out to use E2B_API_KEY")
        super().__init__(LOOP, codes=("e2b-key", "e2b-service"))
        rate, lifetime = _PLANS[plan]
        self._api_key = api_key
        self._rate = _positive("creates_per_second", creates_per_second, rate)
        self._lifetime = _positive("max_lifetime_seconds", max_lifetime_seconds, lifetime)

    def identity(self) -> dict[str, str]:
        return {}

    def secrets(self) -> Iterable[str]:
        return [key] if (key := self._key()) else []

    def check_spec(self, spec: SandboxSpec) -> None:
        if spec.user and (spec.user.isdigit() or ":" in spec.user):
            raise _refusal(f"E2B cannot run as user={spec.user!r}", "give the user's name alone")
        if spec.image == TEMPLATE_SCHEME:
            raise _refusal("the template has no name", f'write image="{TEMPLATE_SCHEME}NAME"')

    async def prepare(self, spec: SandboxSpec, progress: Callable[[str], None]) -> SandboxSpec:
        self.check_spec(spec)
        name = await self.ask(lambda account: account.templates.name_for(spec, progress))
        return attrs.evolve(spec, image=TEMPLATE_SCHEME + name, dockerfile=None, context=None)

    async def wait_to_create(self, spec: SandboxSpec) -> SandboxSpec:
        return attrs.evolve(spec, image=await self.ask(lambda it: it.wait_to_create(spec)))

    async def connect(self) -> "Account":
        if not (key := self._key()):
            raise ne.ExperimentFatalError(f"E2B has no API key\n{KEY_FIX}")
        from niceeval_sandbox_e2b.account import Account

        return Account(key, self._rate, self._lifetime)

    def translate(self, error: Exception) -> Exception:
        from niceeval_sandbox_e2b.errors import translate

        return translate(error)

    def _key(self) -> str:
        return (self._api_key or os.environ.get("E2B_API_KEY", "")).strip()


def _positive(name: str, value: float | None, default: float) -> float:
    if value is None:
        return default
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise _refusal(f"`{name}` must be a number above 0, not {value!r}", "correct or omit it")
    return value


def _refusal(cause: str, fix: str) -> ne.ConfigError:
    return ne.ConfigError(where="e2b", cause=cause, fix=fix)
