"""The provider: its settings and checks. It loads the SDK only when it is first used."""

import math
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import niceeval_core as ne
from niceeval_core.extend import AsyncioLoop, RemoteProvider, SandboxSpec

if TYPE_CHECKING:
    from niceeval_sandbox_vercel.service import Service

_LOOP = AsyncioLoop("niceeval-vercel")
_MOST_SECONDS = 86_400
_MB_PER_CPU = 2048
_OTHER_REGISTRY = re.compile(r"(?!vcr\.vercel\.com/)[^/]*[.:][^/]*/")


class VercelProvider(RemoteProvider["Service"]):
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
        super().__init__(_LOOP, codes=("vercel-token", "vercel-service"))
        self._region, self._api_url = region, api_url
        self._longest = max_lifetime_seconds or math.inf

    def identity(self) -> dict[str, str]:
        region = self._region or os.environ.get("VERCEL_REGION")  # as the SDK chooses
        return {"region": region} if region else {}

    def secrets(self) -> Iterable[str]:
        tokens = (os.environ.get(name, "") for name in ("VERCEL_TOKEN", "VERCEL_OIDC_TOKEN"))
        return [token.strip() for token in tokens if token.strip()]

    def check_spec(self, spec: SandboxSpec) -> None:
        if spec.dockerfile or _OTHER_REGISTRY.match(spec.image or ""):
            what = f"image={spec.image!r}" if spec.image else "a Dockerfile"
            raise _refusal(what, "push the image to vcr.vercel.com, and give that as image=")
        cpus = spec.cpus or (spec.memory_mb or 0) / _MB_PER_CPU
        if (cpus != 1 and cpus % 2) or spec.memory_mb not in (None, cpus * _MB_PER_CPU):
            what = f"cpus={spec.cpus} with memory_mb={spec.memory_mb}"
            raise _refusal(what, f"ask for 1 CPU or an even number, and {_MB_PER_CPU} MB for each")
        if min(spec.lifetime_seconds or 0, self._longest) > _MOST_SECONDS:
            raise _refusal("a life of over 24 hours", "lower timeout=")
        if spec.workdir is not None and not re.fullmatch(r"/.{0,255}", spec.workdir):
            raise _refusal(f"workdir={spec.workdir!r}", "give a short absolute path")

    async def connect(self) -> "Service":
        from niceeval_sandbox_vercel.service import Service

        return Service(_LOOP, self._api_url, self._region, self._longest)

    def translate(self, error: Exception) -> Exception:
        from niceeval_sandbox_vercel.errors import translate

        return translate(error)


def _refusal(what: str, fix: str) -> ne.ConfigError:
    return ne.ConfigError(where="", cause=f"the vercel sandbox cannot take {what}", fix=fix)
