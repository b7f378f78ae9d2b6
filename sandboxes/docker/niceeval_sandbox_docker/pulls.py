"""Pulling an image, for one platform if need be, and what a registry's errors mean."""

import hashlib
import re
from collections.abc import Callable

import trio

import niceeval_core as ne
from niceeval_core.extend import SandboxError
from niceeval_sandbox_docker.engine import Api, EngineError, is_pinned
from niceeval_sandbox_docker.platforms import Image, Platform, inspect_for

_TRANSIENT = {
    "rate_limit": r"toomanyrequests|too many requests",
    "overloaded": r"internal server error|bad gateway|service unavailable|gateway time-?out",
    "network": (
        r"(handshake|i/o|client\.) ?timeout|timeout awaiting|timed out|deadline exceeded"
        r"|connection (reset|refused)|broken pipe|(unexpected|:) EOF\b|stream error"
        r"|server misbehaving|temporary failure|no route to host"
    ),
}
_NO_SUCH_PLATFORM = re.compile(
    r"no matching manifest|no match for platform|no image found in (manifest list|image index)"
    r"|does not (match|provide) the specified platform"
)


class TransientError(SandboxError):
    """A registry was busy or out of reach, so another try may work."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.failure_class = ne.FailureClass(retryable=True, reason=reason)


def registry_error(message: str, said: str, other_fix: str | None = None) -> SandboxError:
    """The error for a pull or a build, by what the engine `said` at its end."""
    fix = other_fix
    if _NO_SUCH_PLATFORM.search(said):
        fix = 'set `platform=` to one that the image is published for, such as "linux/amd64"'
    else:
        for reason, signs in _TRANSIENT.items():
            if re.search(signs, said, re.IGNORECASE):
                return TransientError(message, reason)
    return SandboxError(f"{message}\n  fix: {fix}" if fix else message)


def find_pulled(api: Api, name: str, platform: Platform | None) -> Image | None:
    image = inspect_for(api, name, platform)
    if image is None and platform:
        return inspect_for(api, _second_name(name, platform), platform)
    return image


def pull(api: Api, name: str, platform: Platform | None, progress: Callable[[str], None]) -> None:
    """An image of another platform keeps its name, since other results may depend on it."""
    other = inspect_for(api, name, None) if platform and not is_pinned(name) else None
    try:
        for item in api.pull(name, stream=True, decode=True, platform=platform and str(platform)):
            trio.from_thread.check_cancelled()
            if "error" in item:
                raise EngineError(item["error"], None)
            words = (item.get(key) for key in ("id", "status", "progress"))
            progress(" ".join(filter(None, words)))
    finally:
        if other and platform:
            _give_back(api, name, other, platform)


def _give_back(api: Api, name: str, other: Image, platform: Platform) -> None:
    from docker.utils import parse_repository_tag

    pulled = api.inspect_image(name)["Id"]
    if pulled != other["Id"]:
        api.tag(pulled, *parse_repository_tag(_second_name(name, platform)))
        api.tag(other["Id"], *parse_repository_tag(name))


def _second_name(name: str, platform: Platform) -> str:
    digest = hashlib.sha256(f"{name} {platform}".encode()).hexdigest()
    return f"niceeval-platform:{digest[:32]}"
