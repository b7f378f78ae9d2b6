"""The provider: its settings and checks, and the way from trio to the SDK."""

import math
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import niceeval_core as ne
from niceeval_core.extend import (
    AsyncioLoop,
    Diagnostic,
    ProvidedSandbox,
    SandboxError,
    SandboxInfo,
    SandboxSpec,
)
from niceeval_sandbox_vercel import errors

if TYPE_CHECKING:
    from niceeval_sandbox_vercel.service import Service

T = TypeVar("T")

_LOOP = AsyncioLoop("niceeval-vercel")
_MOST_SECONDS = 86_400
_MB_PER_CPU = 2048
_OTHER_REGISTRY = re.compile(r"(?!vcr\.vercel\.com/)[^/]*[.:][^/]*/")


class VercelProvider:
    """Runs sandboxes on Vercel. The SDK finds its credentials in the environment."""

    def __init__(
        self,
        *,
        region: str | None = None,
        max_lifetime_seconds: float | None = None,
        api_url: str | None = None,
    ) -> None:
        longest = _MOST_SECONDS if max_lifetime_seconds is None else max_lifetime_seconds
        if type(longest) not in (int, float) or not 0 < longest <= _MOST_SECONDS:
            raise _refusal(f"max_lifetime_seconds={longest!r}", "give a number up to 86400")
        if region is not None and not re.fullmatch(r"[a-z]+\d+", str(region)):
            raise _refusal(f"region={region!r}", "give a region's id, such as iad1")
        if api_url is not None and not re.match(r"https?://\S", str(api_url)):
            raise _refusal(f"api_url={api_url!r}", "give an http or https address")
        self._region, self._api_url = region, api_url
        self._longest = max_lifetime_seconds or math.inf
        self._service: Service | None = None

    def identity(self) -> dict[str, str]:
        return {"region": self._region} if self._region else {}

    def secrets(self) -> Iterable[str]:
        tokens = (os.environ.get(name, "") for name in ("VERCEL_TOKEN", "VERCEL_OIDC_TOKEN"))
        return [token.strip() for token in tokens if token.strip()]

    def check_spec(self, spec: SandboxSpec) -> None:
        if spec.dockerfile or _OTHER_REGISTRY.match(spec.image or ""):
            what = f"image={spec.image!r}" if spec.image else "a Dockerfile"
            raise _refusal(what, "push the image to vcr.vercel.com, and give that as image=")
        if (cpus := _cpus(spec)) is not None and (
            (cpus != 1 and cpus % 2) or spec.memory_mb not in (None, cpus * _MB_PER_CPU)
        ):
            what = f"cpus={spec.cpus} with memory_mb={spec.memory_mb}"
            raise _refusal(what, f"ask for 1 CPU or an even number, and {_MB_PER_CPU} MB for each")
        if min(spec.lifetime_seconds or 0, self._longest) > _MOST_SECONDS:
            raise _refusal("a life of over 24 hours", "lower timeout=")
        if spec.workdir is not None and not re.fullmatch(r"/.{0,255}", spec.workdir):
            raise _refusal(f"workdir={spec.workdir!r}", "give a short absolute path")

    async def preflight(self, ctx: ne.Context) -> None:
        try:
            await self._ask(lambda service: service.check())
        except errors.TransientError:
            # An outage may pass, and creation is retried.
            return

    async def examine(self) -> Iterable[Diagnostic]:
        try:
            await self._ask(lambda service: service.check())
        except ne.ExperimentFatalError as error:
            return [Diagnostic(code="vercel-token", message=str(error), level="error")]
        except SandboxError as error:
            message = f"{error}\n  fix: check that this machine can reach Vercel"
            return [Diagnostic(code="vercel-service", message=message, level="error")]
        return [Diagnostic(code="vercel-token", message="Vercel accepts the token", level="info")]

    async def create(
        self, name: str, spec: SandboxSpec, labels: Mapping[str, str]
    ) -> ProvidedSandbox:
        self.check_spec(spec)
        vcpus = int(_cpus(spec) or 0)
        return await self._ask(lambda service: service.create(name, spec, labels, vcpus))

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        return await self._ask(lambda service: service.list(labels))

    async def attach(self, id: str) -> ProvidedSandbox:
        return await self._ask(lambda service: service.attach(id))

    async def destroy(self, name: str) -> None:
        await self._ask(lambda service: service.destroy(name))

    async def suspend(self, id: str) -> str:
        await self._ask(lambda service: service.suspend(id))
        return id

    async def resume(self, id: str) -> str:
        await self._ask(lambda service: service.resume(id))
        return id

    async def snapshot(self, id: str, key: str) -> str:
        return await self._ask(lambda service: service.snapshot(id, key))

    async def find_snapshot(self, key: str) -> str | None:
        return await self._ask(lambda service: service.find_snapshot(key))

    async def _ask(self, work: Callable[["Service"], Awaitable[T]]) -> T:
        async def on_loop() -> T:
            # The SDK takes half a second to import, which this thread can spare and trio's cannot.
            from niceeval_sandbox_vercel.service import Service

            if self._service is None:
                self._service = Service(_LOOP, self._api_url, self._region, self._longest)
            try:
                return await work(self._service)
            except Exception as error:
                if (translated := errors.translate(error)) is error:
                    raise
                raise translated from error

        return await _LOOP.call(on_loop)


def _cpus(spec: SandboxSpec) -> float | None:
    return spec.cpus or (spec.memory_mb / _MB_PER_CPU if spec.memory_mb else None)


def _refusal(what: str, fix: str) -> ne.ConfigError:
    return ne.ConfigError(where="", cause=f"the vercel sandbox cannot take {what}", fix=fix)
