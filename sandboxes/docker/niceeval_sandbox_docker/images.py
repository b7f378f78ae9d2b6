"""Getting images: those that the engine lacks are pulled, or built under a tag of their content."""

import collections
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, TypeAlias

import attrs
import trio

from niceeval_core.extend import SandboxError, context_files, read_lines
from niceeval_sandbox_docker.dockerfiles import base_images
from niceeval_sandbox_docker.engine import (
    Api,
    Engine,
    EngineError,
    build_environment,
    ids_of,
    is_pinned,
)
from niceeval_sandbox_docker.platforms import Image, Platform
from niceeval_sandbox_docker.pulls import find_pulled, pull, registry_error

Progress: TypeAlias = Callable[[str], None]

_DOCKERFILE = ".niceeval.Dockerfile"
_LOG_LINES = 20
_LAST_WORDS_LINES = 2
_NEEDS_BUILDKIT = re.compile(
    rb"^(#\s*syntax\s*=|\s*RUN\s+--"
    rb"|\s*(COPY|ADD)\s.*--(link|chmod|parents|exclude|checksum|keep-git-dir|unpack)"
    # The older builder leaves these variables empty, and says nothing.
    rb"|\s*(FROM\s.*\$\{?|ARG\s(.*\s)?)(TARGET|BUILD)(PLATFORM|OS|ARCH|VARIANT)\b(?!=)"
    rb"|\s*(RUN|COPY)\s.*<<-?[\"']?[A-Z])",
    re.MULTILINE | re.IGNORECASE,
)


@attrs.frozen
class Build:
    dockerfile: str
    context: str | None
    args: Mapping[str, str] = attrs.field(factory=dict)
    target: str | None = None
    platform: Platform | None = None

    def files(self) -> dict[str, Path]:
        found = context_files(self.dockerfile, self.context)
        return dict(sorted(found.items())) | {_DOCKERFILE: Path(self.dockerfile).resolve()}

    def bases(self) -> list[str]:
        text = Path(self.dockerfile).read_text("utf-8-sig", "replace")
        return base_images(text, self.args)

    def tag(self, base_ids: Mapping[str, str]) -> str:
        digest = hashlib.sha256(json.dumps([self.args, self.target], sort_keys=True).encode())
        digest.update(json.dumps(base_ids, sort_keys=True).encode())
        if self.platform:
            digest.update(str(self.platform).encode())
        for name, path in self.files().items():
            content = os.readlink(path) if path.is_symlink() else ""
            if not content and path.is_file():
                with path.open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
            digest.update(json.dumps([name, path.lstat().st_mode, content]).encode())
        return f"niceeval-build:{digest.hexdigest()[:32]}"

    def pack(self, into: IO[bytes]) -> str:
        """Write the context as an archive, and return the Dockerfile's name in it."""
        import tarfile

        files = self.files()
        own = files.pop(_DOCKERFILE)
        named = (name for name, path in files.items() if path.name == own.name)
        dockerfile = next((name for name in named if files[name].resolve() == own), _DOCKERFILE)
        # The `docker` command does not take a file that starts with a PAX header for an archive.
        with tarfile.open(fileobj=into, mode="w", format=tarfile.GNU_FORMAT) as archive:
            if dockerfile == _DOCKERFILE:
                # The engine leaves a Dockerfile out of `COPY .` if this file names it.
                files[_DOCKERFILE] = own
                files.pop(".dockerignore", None)
                ignored = f"{_DOCKERFILE}\n.dockerignore\n".encode()
                member = tarfile.TarInfo(".dockerignore")
                member.size = len(ignored)
                archive.addfile(member, io.BytesIO(ignored))
            for name, path in files.items():
                archive.add(path, name, recursive=False)
        into.seek(0)
        return dockerfile


class Images:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._making: dict[str, trio.Lock] = collections.defaultdict(trio.Lock)

    async def find(self, name: str, platform: Platform | None = None) -> Image | None:
        return await self._engine.call(lambda api: find_pulled(api, name, platform))

    async def get(
        self, source: str | Build, platform: Platform | None, progress: Progress
    ) -> Image:
        """The image of this name or build. It is pulled or built only if the engine lacks it."""
        if isinstance(source, Build):
            name = (await self._built(attrs.evolve(source, platform=platform), progress))["Id"]
        elif image := await self.find(name := source, platform):
            return image
        elif not name.startswith("sha256:"):
            async with self._making[name]:
                if not await self.find(name, platform):
                    await self._pull(name, platform, progress)
        if image := await self.find(name, platform):
            return image
        # An engine pulls and builds for another platform without complaint, if it has no choice.
        other = await self._engine.call(lambda api: api.inspect_image(name))
        what = f"that {source.dockerfile} builds" if isinstance(source, Build) else name
        raise SandboxError(
            f"the image {what} is for {Platform.of(other)}, not {platform}\n"
            f'  fix: set `platform="{Platform.of(other)}"`, or start from an image for {platform}'
        )

    async def _built(self, build: Build, progress: Progress) -> Image:
        """Its tag covers the ids of its bases, so a new base under an old name is built on."""
        bases = await trio.to_thread.run_sync(build.bases)
        async with self._making[repr(build)]:
            base_ids = await self._ids_of(bases)
            tag = await trio.to_thread.run_sync(build.tag, base_ids)
            image = await self.find(tag)
            # An image with a second tag was built on a base that it pulled, and that has now gone.
            has_bases = all(name in base_ids or is_pinned(name) for name in bases)
            if image and (has_bases or len(image["RepoTags"]) == 1):
                return image
            await self._build(build, tag, progress)
            built: Image = await self._engine.call(lambda api: api.inspect_image(tag))
            # The build may have pulled a base, and the next run looks for a tag that covers it.
            with_pulled = await self._ids_of(bases) | base_ids
            if with_pulled != base_ids and tag == await trio.to_thread.run_sync(
                build.tag, base_ids
            ):
                later = await trio.to_thread.run_sync(build.tag, with_pulled)
                await self._engine.call(lambda api: api.tag(built["Id"], *later.split(":")))
            return built

    async def _pull(self, name: str, platform: Platform | None, progress: Progress) -> None:
        progress(f"pulling {name}")
        try:
            await self._engine.call(lambda api: pull(api, name, platform, progress))
        except EngineError as error:
            what = f"{name} for {platform}" if platform else name
            fix = "check its name, and `docker login` if it is private"
            if other := await self.find(name):
                what += f" (the engine's is for {Platform.of(other)})"
                fix = f'to use the one that it has, set `platform="{Platform.of(other)}"`'
            message = f"could not pull the image {what}: {error}"
            raise registry_error(message, str(error), fix) from error

    async def _ids_of(self, names: Iterable[str]) -> dict[str, str]:
        return await self._engine.call(lambda api: ids_of(names, api.inspect_image))

    async def _needs_buildkit(self, build: Build) -> bool:
        if _NEEDS_BUILDKIT.search(await trio.Path(build.dockerfile).read_bytes()):
            return True
        # The older builder takes the base that the engine has, whatever its platform.
        if build.platform is None:
            return False
        bases = [await self.find(name) for name in await trio.to_thread.run_sync(build.bases)]
        return not all(map(build.platform.accepts, filter(None, bases)))

    async def _build(self, build: Build, tag: str, progress: Progress) -> None:
        log: collections.deque[str] = collections.deque(maxlen=_LOG_LINES)

        def say(text: str) -> None:
            for line in filter(None, map(str.strip, text.splitlines())):
                log.append(line)
                progress(line)

        progress(f"building {build.dockerfile}")
        with tempfile.TemporaryFile() as context:
            name = await trio.to_thread.run_sync(build.pack, context)
            packed = attrs.evolve(build, dockerfile=name)
            if await self._needs_buildkit(build):
                built = await _build_with_buildkit(packed, tag, context, say)
            else:
                built = await self._engine.call(lambda api: _build(api, packed, tag, context, say))
        if not built:
            message = "\n".join([f"could not build {build.dockerfile}:", *log])
            raise registry_error(message, "\n".join([*log][-_LAST_WORDS_LINES:]))


def _build(api: Api, build: Build, tag: str, context: IO[bytes], say: Progress) -> bool:
    items: Iterable[dict[str, str]] = api.build(
        fileobj=context,
        custom_context=True,
        dockerfile=build.dockerfile,
        tag=tag,
        buildargs=dict(build.args),
        target=build.target,
        platform=build.platform and str(build.platform),
        rm=True,
        forcerm=True,
        decode=True,
    )
    for item in items:
        trio.from_thread.check_cancelled()
        say(item.get("error") or item.get("stream") or item.get("status") or "")
        if "error" in item:
            return False
    return True


async def _build_with_buildkit(build: Build, tag: str, context: IO[bytes], say: Progress) -> bool:
    """docker-py speaks only to the older builder."""
    if not shutil.which("docker"):
        say("it needs BuildKit\nfix: install the `docker` command, with buildx")
        return False
    argv = ["docker", "build", "--progress=plain", f"--tag={tag}", f"--file={build.dockerfile}"]
    argv += [f"--build-arg={name}={value}" for name, value in build.args.items()]
    argv += [f"--target={build.target}"] if build.target else []
    argv += [f"--platform={build.platform}"] if build.platform else []
    process = await trio.lowlevel.open_process(
        [*argv, "-"],
        stdin=context,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=build_environment(),
    )
    assert process.stdout is not None
    try:
        async with process.stdout:
            async for line in read_lines(process.stdout):
                say(line.decode(errors="replace"))
        return await process.wait() == 0
    finally:
        process.terminate()
