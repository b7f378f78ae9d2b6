"""Platforms, such as linux/amd64: how they are written, and which one an image is for."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias
from urllib.parse import quote

import attrs

import niceeval_core as ne
from niceeval_core.extend import Diagnostic

# What the engine says of an image.
Image: TypeAlias = Mapping[str, Any]

_VARIABLE = "DOCKER_DEFAULT_PLATFORM"
_WRITTEN = re.compile(r"(?:linux/)?(?!linux|windows|darwin)(\w+)(?:/(v\d[\d.]*))?")
_ALIASES = {"x86_64": "amd64", "aarch64": "arm64", "i386": "386", "armhf": "arm"}
_PLAIN_VARIANTS = {"amd64": "v1", "arm64": "v8"}


@attrs.frozen
class Platform:
    """A kind of Linux machine. It has one spelling, so that another makes no result stale."""

    architecture: str
    variant: str

    @classmethod
    def named(cls, architecture: str, variant: str | None = None) -> "Platform":
        architecture = _ALIASES.get(architecture, architecture)
        is_plain = variant == _PLAIN_VARIANTS.get(architecture)
        return cls(architecture, "" if is_plain else variant or "")

    @classmethod
    def of(cls, image: Image) -> "Platform":
        return cls.named(image.get("Architecture") or "unknown", image.get("Variant"))

    def accepts(self, image: Image) -> bool:
        """Many images state no variant, so one counts only where both sides have it."""
        its = Platform.of(image)
        variants = {self.variant, its.variant} - {""}
        return self.architecture == its.architecture and len(variants) < 2

    def __str__(self) -> str:
        return f"linux/{self.architecture}/{self.variant}".rstrip("/")


def parse_platform(written: object, source: str) -> Platform | None:
    """None if it leaves the choice to the engine. `source` says where it was written."""
    if written in (None, "", "linux"):
        return None
    if not (isinstance(written, str) and (found := _WRITTEN.fullmatch(written.lower()))):
        cause = f"{source} is {written!r}, which is not one Linux platform"
        raise ne.ConfigError(
            where="", cause=cause, fix="write it as in linux/amd64 or linux/arm/v7"
        )
    return Platform.named(found[1], found[2])


def default_platform() -> Platform | None:
    return parse_platform(os.environ.get(_VARIABLE), _VARIABLE)


def foreign_images(images: Mapping[str, Image], native: Platform) -> list[Diagnostic]:
    """A warning for each image that needs an emulator. The keys say what each is the image of."""
    return [
        Diagnostic(
            code="foreign-platform",
            message=f"the image of {name} is for {Platform.of(image)}, and the engine is {native}; "
            "set `platform` to the one that you mean",
        )
        for name, image in images.items()
        if not native.accepts(image)
    ]


def inspect_for(api: Any, name: str, platform: Platform | None) -> Image | None:
    """The engine's image of this name, if it has one for the platform."""
    from docker.errors import NotFound
    from docker.utils import version_lt

    try:
        image: Image = api.inspect_image(name)
    except NotFound:
        return None
    if platform is None or platform.accepts(image):
        return image
    if version_lt(api.api_version, "1.49"):
        return None
    # In containerd's store one image holds several platforms, and docker-py cannot ask for one.
    url = f"{api.base_url}/v{api.api_version}/images/{quote(name, safe='/:')}/json"
    wanted = json.dumps({"os": "linux", **attrs.asdict(platform)})
    response = api.get(url, params={"platform": wanted}, timeout=api.timeout)
    if response.ok and platform.accepts(part := response.json()):
        # The engine knows the image by the id of the whole, not by that of the part.
        return {**part, "Id": image["Id"]}
    return None
