"""Pulling images, and building them under a tag made from their content."""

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
from typing import IO, Any, TypeAlias

import attrs
import trio

from niceeval_core.extend import SandboxError, context_files, read_lines
from niceeval_sandbox_docker.dockerfiles import base_images
from niceeval_sandbox_docker.engine import (
    Api,
    Engine,
    EngineError,
    ids_of,
    is_pinned,
    tool_environment,
)

Progress: TypeAlias = Callable[[str], None]
# What the engine says of an image.
Image: TypeAlias = Mapping[str, Any]

_DOCKERFILE = ".niceeval.Dockerfile"
_LOG_LINES = 20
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

    def files(self) -> dict[str, Path]:
        found = context_files(self.dockerfile, self.context)
        return dict(sorted(found.items())) | {_DOCKERFILE: Path(self.dockerfile).resolve()}

    def bases(self) -> list[str]:
        text = Path(self.dockerfile).read_text("utf-8-sig", "replace")
        return base_images(text, self.args)

    def tag(self, base_ids: Mapping[str, str]) -> str:
        digest = hashlib.sha256(json.dumps([self.args, self.target], sort_keys=True).encode())
        digest.update(json.dumps(base_ids, sort_keys=True).encode())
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

    async def find(self, name: str) -> Image | None:
        return await self._engine.find(lambda api: api.inspect_image(name))

    async def get(self, source: str | Build, progress: Progress) -> Image:
        """The image of this name or build. It is pulled or built only if the engine lacks it."""
        if isinstance(source, Build):
            return await self._built(source, progress)
        if image := await self.find(source):
            return image
        async with self._making[source]:
            if not await self.find(source):
                await self._pull(source, progress)
        pulled: Image = await self._engine.call(lambda api: api.inspect_image(source))
        return pulled

    async def _built(self, build: Build, progress: Progress) -> Image:
        """Its tag covers the ids of its bases, so a new base under an old name is built on."""
        bases = await trio.to_thread.run_sync(build.bases)
        async with self._making[repr(build)]:
            base_ids = await self._engine.call(lambda api: ids_of(api, bases))
            tag = await trio.to_thread.run_sync(build.tag, base_ids)
            image = await self.find(tag)
            # An image with a second tag was built on a base that it pulled, and that has now gone.
            has_bases = all(name in base_ids or is_pinned(name) for name in bases)
            if image and (has_bases or len(image["RepoTags"]) == 1):
                return image
            await self._build(build, tag, progress)
            built: Image = await self._engine.call(lambda api: api.inspect_image(tag))
            # The build may have pulled a base, and the next run looks for a tag that covers it.
            with_pulled = await self._engine.call(lambda api: ids_of(api, bases)) | base_ids
            if with_pulled != base_ids and tag == await trio.to_thread.run_sync(
                build.tag, base_ids
            ):
                later = await trio.to_thread.run_sync(build.tag, with_pulled)
                await self._engine.call(lambda api: api.tag(built["Id"], *later.split(":")))
            return built

    async def _pull(self, name: str, progress: Progress) -> None:
        def pull(api: Api) -> None:
            for item in api.pull(name, stream=True, decode=True):
                trio.from_thread.check_cancelled()
                if "error" in item:
                    raise EngineError(item["error"], None)
                words = (item.get(key) for key in ("id", "status", "progress"))
                progress(" ".join(filter(None, words)))

        progress(f"pulling {name}")
        try:
            await self._engine.call(pull)
        except EngineError as error:
            raise SandboxError(
                f"could not pull the image {name}: {error}\n"
                "  fix: check its name, and `docker login` if it is private"
            ) from error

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
            if _NEEDS_BUILDKIT.search(await trio.Path(build.dockerfile).read_bytes()):
                built = await _build_with_buildkit(packed, tag, context, say)
            else:
                built = await self._engine.call(lambda api: _build(api, packed, tag, context, say))
        if not built:
            raise SandboxError("\n".join([f"could not build {build.dockerfile}:", *log]))


def _build(api: Api, build: Build, tag: str, context: IO[bytes], say: Progress) -> bool:
    items: Iterable[dict[str, str]] = api.build(
        fileobj=context,
        custom_context=True,
        dockerfile=build.dockerfile,
        tag=tag,
        buildargs=dict(build.args),
        target=build.target,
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
    process = await trio.lowlevel.open_process(
        [*argv, "-"],
        stdin=context,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**tool_environment(), "DOCKER_BUILDKIT": "1"},
    )
    assert process.stdout is not None
    try:
        async with process.stdout:
            async for line in read_lines(process.stdout):
                say(line.decode(errors="replace"))
        return await process.wait() == 0
    finally:
        process.terminate()
