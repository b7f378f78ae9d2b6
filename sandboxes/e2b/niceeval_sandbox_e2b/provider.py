"""The provider: its settings, and the way from trio to the SDK's asyncio loop."""

import math
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import attrs

import niceeval_core as ne
from niceeval_core.extend import (
    Diagnostic,
    HasFailureClass,
    ProvidedSandbox,
    SandboxError,
    SandboxInfo,
    SandboxSpec,
    supports,
    untimed,
)
from niceeval_sandbox_e2b.constants import KEY_FIX, LOOP, TEMPLATE_SCHEME

if TYPE_CHECKING:
    from niceeval_sandbox_e2b.account import Account

T = TypeVar("T")

# Creates a second, and the longest life in seconds.
_PLANS = {"hobby": (1, 3600), "pro": (5, 24 * 3600)}


class E2BProvider:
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
        rate, lifetime = _PLANS[plan]
        self._api_key = api_key
        self._rate = _positive("creates_per_second", creates_per_second, rate)
        self._lifetime = _positive("max_lifetime_seconds", max_lifetime_seconds, lifetime)
        self._account: Account | None = None

    def identity(self) -> dict[str, str]:
        return {}

    def secrets(self) -> Iterable[str]:
        return [key] if (key := self._key()) else []

    def check_spec(self, spec: SandboxSpec) -> None:
        if spec.user and (spec.user.isdigit() or ":" in spec.user):
            raise _refusal(f"E2B cannot run as user={spec.user!r}", "give the user's name alone")
        if spec.image == TEMPLATE_SCHEME:
            raise _refusal("the template has no name", f'write image="{TEMPLATE_SCHEME}NAME"')

    async def preflight(self, ctx: ne.Context) -> None:
        try:
            await self._call(lambda account: account.check_key())
        except SandboxError as error:
            # An outage may pass, and creation is retried.
            if not supports(error, HasFailureClass):
                raise

    async def examine(self) -> Iterable[Diagnostic]:
        try:
            await self._call(lambda account: account.check_key())
        except ne.ExperimentFatalError as error:
            return [Diagnostic(code="e2b-key", message=str(error), level="error")]
        except SandboxError as error:
            message = f"{error}\nfix: check your connection and E2B's status, then try again"
            return [Diagnostic(code="e2b-service", message=message, level="error")]
        return [Diagnostic(code="e2b-key", message="E2B accepts the key", level="info")]

    async def prepare(self, spec: SandboxSpec, progress: Callable[[str], None]) -> SandboxSpec:
        self.check_spec(spec)
        name = await self._call(lambda account: account.templates.name_for(spec, progress))
        return attrs.evolve(spec, image=TEMPLATE_SCHEME + name, dockerfile=None, context=None)

    async def create(
        self, name: str, spec: SandboxSpec, labels: Mapping[str, str]
    ) -> ProvidedSandbox:
        self.check_spec(spec)
        with untimed():
            template = await self._call(lambda account: account.wait_to_create(spec))
        return await self._call(lambda account: account.create(name, template, spec, labels))

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        return await self._call(lambda account: account.list(labels))

    async def attach(self, id: str) -> ProvidedSandbox:
        return await self._call(lambda account: account.attach(id))

    async def destroy(self, name: str) -> None:
        await self._call(lambda account: account.destroy(name))

    async def suspend(self, id: str) -> str:
        await self._call(lambda account: account.pause(id))
        return id

    async def resume(self, id: str) -> str:
        await self._call(lambda account: account.connect(id))
        return id

    async def find_snapshot(self, key: str) -> str | None:
        return await self._call(lambda account: account.find_snapshot(f"niceeval-{key}"))

    async def snapshot(self, id: str, key: str) -> str:
        return await self._call(lambda account: account.snapshot(id, f"niceeval-{key}"))

    def _key(self) -> str:
        return (self._api_key or os.environ.get("E2B_API_KEY", "")).strip()

    async def _call(self, work: Callable[["Account"], Awaitable[T]]) -> T:
        key = self._key()
        if not key:
            raise ne.ExperimentFatalError(f"E2B has no API key\n{KEY_FIX}")

        async def on_loop() -> T:
            # The SDK takes a second to import, which is better spent here than on trio's thread.
            from niceeval_sandbox_e2b.account import Account
            from niceeval_sandbox_e2b.errors import translated

            self._account = self._account or Account(key, self._rate, self._lifetime)
            with translated():
                return await work(self._account)

        return await LOOP.call(on_loop)


def _positive(name: str, value: float | None, default: float) -> float:
    if value is None:
        return default
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise _refusal(f"`{name}` must be a number above 0, not {value!r}", "correct or omit it")
    return value


def _refusal(cause: str, fix: str) -> ne.ConfigError:
    return ne.ConfigError(where="e2b", cause=cause, fix=fix)
