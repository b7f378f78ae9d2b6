"""From a spec to the name of a template, which is built if the account lacks it."""

import asyncio
import collections
import hashlib
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from e2b import AsyncTemplate, BuildException, LogEntry
from e2b.connection_config import ApiParams
from e2b.exceptions import TemplateNotFoundException
from e2b.template.main import TemplateBuilder

import niceeval_core as ne
from niceeval_core.extend import SandboxError, SandboxSpec, context_files
from niceeval_sandbox_e2b.constants import TEMPLATE_SCHEME

_BASE_TEMPLATE, _BASE_IMAGE = "base", "e2bdev/base"
_MEMORY_STEP_MB = 128
_LOG_TAIL_LINES = 20


def size_of(spec: SandboxSpec) -> tuple[int | None, int | None]:
    """Cpus and memory, rounded up to what E2B offers."""
    return (
        math.ceil(spec.cpus) if spec.cpus else None,
        math.ceil(spec.memory_mb / _MEMORY_STEP_MB) * _MEMORY_STEP_MB if spec.memory_mb else None,
    )


class Templates:
    def __init__(self, api: ApiParams) -> None:
        self._api = api
        self._builds: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)

    async def name_for(self, spec: SandboxSpec, progress: Callable[[str], None]) -> str:
        size = size_of(spec)
        if not spec.dockerfile:
            if spec.image and spec.image.startswith(TEMPLATE_SCHEME):
                return spec.image.removeprefix(TEMPLATE_SCHEME)
            if not spec.image and not any(size):
                return _BASE_TEMPLATE
        with tempfile.TemporaryDirectory(prefix="niceeval-e2b-") as stage:
            template, source = await asyncio.to_thread(_define, spec, Path(stage))
            digest = hashlib.sha256(json.dumps([source, size]).encode()).hexdigest()
            name = f"niceeval-{digest[:32]}"
            async with self._builds[name]:
                if not await self._is_ready(name):
                    await self._build(template, name, spec, progress)
        return name

    async def _is_ready(self, name: str) -> bool:
        # The name alone proves nothing: a build that failed leaves it behind.
        try:
            return (await AsyncTemplate.get_info(name, **self._api)).default_build is not None
        except TemplateNotFoundException:
            return False

    async def _build(
        self,
        template: TemplateBuilder,
        name: str,
        spec: SandboxSpec,
        progress: Callable[[str], None],
    ) -> None:
        tail: collections.deque[str] = collections.deque(maxlen=_LOG_TAIL_LINES)

        def log(entry: LogEntry) -> None:
            tail.append(entry.message)
            progress(entry.message)

        cpus, memory_mb = size_of(spec)
        try:
            await AsyncTemplate.build(
                template, name, cpu_count=cpus, memory_mb=memory_mb, on_build_logs=log, **self._api
            )
        except BuildException as error:
            heading = f"E2B could not build {spec.dockerfile or spec.image or name}: {error}"
            raise SandboxError("\n".join([heading, *tail])) from error


def _define(spec: SandboxSpec, stage: Path) -> tuple[TemplateBuilder, object]:
    """The template, and all that it is made from."""
    if not spec.dockerfile:
        template = AsyncTemplate(stage).from_image(spec.image or _BASE_IMAGE)
        return (template.set_user("root") if spec.image else template), spec.image
    files = context_files(spec.dockerfile, spec.context)
    # The SDK is shown a copy, so that it cannot upload what is no part of the context, like `.env`.
    contents = [(name, _copy(files[name], stage / name)) for name in sorted(files)]
    try:
        text = Path(spec.dockerfile).read_text(encoding="utf-8-sig")
        # As in a container: root unless it says otherwise, and nothing runs until it is asked to.
        if not re.search(r"(?im)^\s*USER\s", text):
            text += "\n\nUSER root"
        text += "\n\nENTRYPOINT []\nCMD []\n"
        return AsyncTemplate(stage).from_dockerfile(text), [text, contents]
    except Exception as error:
        raise ne.ConfigError(
            where=spec.dockerfile,
            cause=f"E2B cannot build this Dockerfile: {error}",
            fix="correct it, or push the image to a registry and give `image=`",
        ) from error


def _copy(source: Path, target: Path) -> str:
    """Return what tells this entry from any other."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        target.symlink_to(os.readlink(source))
        return f"link {os.readlink(source)}"
    if source.is_dir():
        target.mkdir(exist_ok=True)
        return "folder"
    shutil.copy2(source, target)
    with target.open("rb") as file:
        return f"{target.stat().st_mode:o} {hashlib.file_digest(file, 'sha256').hexdigest()}"
