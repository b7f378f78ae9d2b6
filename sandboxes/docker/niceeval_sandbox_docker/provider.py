"""The life of containers: made, listed, saved, suspended and removed."""

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from operator import methodcaller
from platform import machine
from typing import Any

import attrs
import trio

import niceeval_core as ne
from niceeval_core.extend import (
    Diagnostic,
    SandboxError,
    SandboxInfo,
    SandboxLostError,
    SandboxSpec,
    secret_values,
    untimed,
)
from niceeval_sandbox_docker.compose import Compose
from niceeval_sandbox_docker.containers import (
    as_service,
    program_of,
    runs_its_own_program,
    start_container,
)
from niceeval_sandbox_docker.engine import Api, Engine, EngineError, glance_at_ids, ids_of
from niceeval_sandbox_docker.images import Build, Images, Progress
from niceeval_sandbox_docker.platforms import (
    Image,
    Platform,
    default_platform,
    foreign_images,
    parse_platform,
)
from niceeval_sandbox_docker.proxies import (
    PROXY_VARIABLES,
    configured_proxies,
    proxies_beside,
    proxy_secrets,
    variables_of,
    without_proxies,
)
from niceeval_sandbox_docker.pulls import find_pulled
from niceeval_sandbox_docker.sandbox import PROJECT, DockerSandbox

_NAME = "niceeval.docker.name"
_SNAPSHOTS = "niceeval-snapshot"
_DEFAULT_WORKDIR = "/workspace"
_LEAST_MEMORY_MB = 6
_SHELL = "command -v bash >/dev/null && exec bash; exec sh"


class DockerProvider:
    """Containers on the engine that `docker` itself would use.

    With `compose`, the path of a Compose file, the sandbox is the container of `service`.
    With `image_defaults`, the image's ENTRYPOINT, HEALTHCHECK and WORKDIR hold as in `docker run`.
    `platform`, such as "linux/amd64", outranks the Compose file and DOCKER_DEFAULT_PLATFORM.
    """

    def __init__(
        self,
        *,
        compose: str | os.PathLike[str] | None = None,
        service: str | None = None,
        image_defaults: bool = False,
        platform: str | None = None,
    ) -> None:
        if service is not None and compose is None:
            raise _mistake("`service=` names a service of a Compose file", "add `compose=`")
        self._image_defaults = image_defaults
        self._chosen_platform = parse_platform(platform, "`platform=`")
        self._default_platform = None
        self._compose = None
        if compose is not None:
            self._compose = Compose(
                os.fspath(compose), service, self._chosen_platform, adds_service=image_defaults
            )
            self._default_platform = self._compose.default_platform
        elif self._chosen_platform is None:
            self._chosen_platform = self._default_platform = default_platform()
        self._engine = Engine()
        self._images = Images(self._engine)
        # More at once only makes the engine slower, and a queue here can be cancelled.
        self._creating = trio.CapacityLimiter(8)
        # The variables of the sandboxes made here, by id. The engine is never given them to keep.
        self._envs: dict[str, Mapping[str, str]] = {}
        self._proxies: dict[str, Mapping[str, str]] = {}
        self._native_platform: Platform | None = None
        # These need no engine to destroy, so its absence is one error and not a leak as well.
        self._never_begun: set[str] = set()

    def identity(self) -> Any:
        own: dict[str, Any] = {"image_defaults": True} if self._image_defaults else {}
        if self._chosen_platform and (self._compose or not self._unstated_platform):
            own["platform"] = str(self._chosen_platform)
        if self._compose:
            own["service"] = self._compose.service
            if self._default_platform and not self._unstated_platform:
                own["default_platform"] = str(self._default_platform)
        return own

    @functools.cached_property
    def _unstated_platform(self) -> Platform | None:
        """DOCKER_DEFAULT_PLATFORM if it is the engine's own, which is as if it were not set."""
        if self._default_platform is None:
            return None
        said = glance_at_ids(lambda api: {"Arch": api.version()["Arch"]})
        native = Platform.named(said.get("Arch") or machine())
        return native if native == self._default_platform else None

    def secrets(self) -> Iterable[str]:
        return proxy_secrets()

    @property
    def _platform(self) -> Platform | None:
        """Of the sandbox's own container, once its image has been prepared."""
        return self._compose.platform if self._compose else self._chosen_platform

    @property
    def inputs(self) -> Sequence[str]:
        return self._compose.inputs if self._compose else ()

    def check_spec(self, spec: SandboxSpec) -> None:
        if self._compose:
            self._compose.check(spec)
        elif not (spec.image or spec.dockerfile or spec.snapshot):
            raise _mistake(
                "the docker sandbox has no image",
                'name one, as in `ne.get_sandbox("docker", image="python:3.13-slim")`, '
                "or give `dockerfile=` or `compose=`",
            )
        if spec.workdir is not None and not spec.workdir.startswith("/"):
            raise _mistake(f"the workdir {spec.workdir!r} is relative", "start it with /")
        if spec.memory_mb is not None and spec.memory_mb < _LEAST_MEMORY_MB:
            cause = f"Docker cannot run a container in {spec.memory_mb} MB"
            raise _mistake(cause, f"set `memory_mb=` to {_LEAST_MEMORY_MB} or more")

    async def examine(self) -> Iterable[Diagnostic]:
        try:
            version = await self._engine.call(lambda api: api.version()["Version"])
            if self._compose:
                await self._compose.find_program()
        except (ne.ExperimentFatalError, SandboxError) as error:
            return [Diagnostic(code="docker-engine", message=str(error), level="error")]
        return [Diagnostic(code="docker-engine", message=f"Docker Engine {version}", level="info")]

    def image_ids(self, spec: SandboxSpec) -> Mapping[str, str]:
        """A Dockerfile gives its bases, since the id of what it builds differs with each build."""

        def ask(api: Api) -> dict[str, str]:
            main = Build(spec.dockerfile, spec.context) if spec.dockerfile else spec.image
            alone = [(main, self._chosen_platform)]
            found: dict[str, str] = {}
            for source, platform in self._compose.sources(main) if self._compose else alone:
                unstated = platform if platform == self._unstated_platform else None
                held = functools.partial(_held_image, api, unstated)
                if isinstance(source, Build):
                    found |= ids_of(source.bases(), held)
                elif source:
                    find = functools.partial(find_pulled, api, platform=platform)
                    found |= ids_of([source], find) or (ids_of([source], held) if unstated else {})
            return found

        return glance_at_ids(ask)

    async def prepare(self, spec: SandboxSpec, progress: Progress) -> SandboxSpec:
        image = await self._image(spec, progress)
        return attrs.evolve(spec, image=image["Id"], dockerfile=None, context=None)

    async def _image(self, spec: SandboxSpec, progress: Progress) -> Image:
        self.check_spec(spec)
        build = Build(spec.dockerfile, spec.context) if spec.dockerfile else None
        source = spec.snapshot or build or spec.image
        if self._compose and (
            image := await self._compose.prepare(self._images, progress, main=not source)
        ):
            return image
        assert source
        return await self._images.get(source, self._platform, progress)

    async def create(
        self, name: str, spec: SandboxSpec, labels: Mapping[str, str]
    ) -> DockerSandbox:
        self._never_begun.add(name)
        image = await self._image(spec, lambda line: None)
        self._never_begun.discard(name)
        config, service = image["Config"] or {}, self._compose.settings if self._compose else {}
        inherited = service.get("working_dir") or config.get("WorkingDir") or "/"
        is_kept = inherited != "/" or self._image_defaults
        workdir = spec.workdir or (inherited if is_kept else _DEFAULT_WORKDIR)
        user = spec.user or service.get("user") or config.get("User") or ""
        spec = attrs.evolve(spec, image=image["Id"], workdir=workdir, user=user)
        id, labels = _id_of(name), {**labels, _NAME: name}
        program = program_of(config, service, spec, self._image_defaults)
        proxies = self._proxies_for(spec, service)
        if runs_its_own_program(config, service, self._image_defaults):
            program["environment"] = program.get("environment", {}) | proxies
        warnings = [*await self._foreign_images(image)]
        if self._compose:
            main = as_service(id, spec, program)
            offline = spec.network is False
            warnings += await self._compose.up(self._engine, id, image, main, labels, offline)
        else:
            await self._start_alone(id, spec, labels, program)
            if self._image_defaults and config.get("Healthcheck"):
                await self._wait_for_health(id)
        await trio.lowlevel.checkpoint_if_cancelled()
        self._envs[id] = spec.env
        may_have_limit = bool(spec.memory_mb or self._compose)
        sandbox = DockerSandbox(self._engine, id, workdir, spec.env, may_have_limit)
        sandbox.warnings = warnings
        if self._compose and spec.network is False:
            sandbox.neighbours = self._compose.host_names
        if proxies:
            # A server that a plugin runs on this machine is out of a proxy's reach too.
            route = await sandbox.route_to_host() or ()
            sandbox.proxies = self._proxies[id] = proxies_beside({}, proxies, route)
        if user.partition(":")[0] not in ("", "0", "root") and not self._image_defaults:
            await sandbox.hand_over_workdir()
        return sandbox

    def _proxies_for(self, spec: SandboxSpec, service: Mapping[str, Any]) -> dict[str, str]:
        if spec.network is False:
            return {}
        given = {**(service.get("environment") or {}), **spec.env}
        direct = self._compose.host_names if self._compose else ()
        return proxies_beside(given, configured_proxies(), direct)

    async def _foreign_images(self, main: Image) -> Sequence[Diagnostic]:
        """Where no platform is set, the engine takes the image that it has, for whichever it is."""
        if self._native_platform is None:
            version = await self._engine.call(lambda api: api.version())
            self._native_platform = Platform.named(version["Arch"])
        others = self._compose.left_to_the_engine() if self._compose else {}
        images = {f"the service {name!r}": image for name, image in others.items()}
        if self._platform is None:
            images["the sandbox"] = main
        return foreign_images(images, self._native_platform)

    async def _start_alone(
        self, id: str, spec: SandboxSpec, labels: Mapping[str, str], program: Mapping[str, Any]
    ) -> None:
        with untimed():
            await self._creating.acquire()
        try:
            await self._engine.call(
                lambda api: start_container(api, id, spec, self._platform, labels, program),
                finish=True,
            )
        finally:
            self._creating.release()

    async def _wait_for_health(self, id: str) -> None:
        while True:
            state = (await self._inspect(id))["State"]
            status = (state.get("Health") or {}).get("Status", "healthy")
            if status == "unhealthy" or not state["Running"]:
                raise SandboxError(f"the container {id} did not pass its image's HEALTHCHECK")
            if status == "healthy":
                return
            await trio.sleep(0.2)

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        found = {}
        for container in await self._containers(_NAME, *(f"{k}={v}" for k, v in labels.items())):
            # A snapshot passes its labels on, emptied.
            own = {key: value for key, value in container["Labels"].items() if value}
            if name := own.pop(_NAME, None):
                found[name] = SandboxInfo(id=_id_of(name), name=name, labels=own)
        return [*found.values()]

    async def attach(self, id: str) -> DockerSandbox:
        workdir = (await self._inspect(id))["Config"]["WorkingDir"]
        sandbox = DockerSandbox(self._engine, id, workdir, self._envs.get(id, {}))
        sandbox.proxies = self._proxies.get(id, {})
        return sandbox

    async def destroy(self, name: str) -> None:
        id = _id_of(name)
        self._proxies.pop(id, None)
        is_alone = self._envs.pop(id, None) is not None and not self._compose
        if name in self._never_begun:
            self._never_begun.remove(name)
            return
        await self._remove(id)
        if not is_alone:
            await self._remove_project(f"{PROJECT}={id}")

    async def _remove(self, container: str) -> None:
        while True:
            try:
                await self._engine.find(
                    lambda api: api.remove_container(container, force=True, v=True)
                )
                return
            except EngineError as error:
                if "already in progress" not in str(error):
                    raise
            await trio.sleep(0.1)

    async def _remove_project(self, label: str) -> None:
        def remove_the_rest(api: Api) -> None:
            for network in api.networks(filters={"label": label}):
                api.remove_network(network["Id"])
            for volume in api.volumes(filters={"label": label})["Volumes"] or ():
                api.remove_volume(volume["Name"], force=True)

        for container in await self._containers(label):
            await self._remove(container["Id"])
        await self._engine.find(remove_the_rest)

    async def find_snapshot(self, key: str) -> str | None:
        image = await self._images.find(f"{_SNAPSHOTS}:{key}", self._platform)
        return str(image["Id"]) if image else None

    async def snapshot(self, id: str, key: str) -> str:
        container = await self._inspect(id)
        workdir = container["Config"]["WorkingDir"]
        for mount in container["Mounts"]:
            if f"{workdir}/".startswith(mount["Destination"].rstrip("/") + "/"):
                raise SandboxError(
                    f"the workdir {workdir} is on a volume, which Docker leaves out of a snapshot\n"
                    "  fix: choose another `workdir=`, or leave out `cache=True`"
                )
        # The engine adds the container's labels and variables, unless the image has their names.
        config: dict[str, Any] = {"Labels": dict.fromkeys(container["Config"]["Labels"], "")}
        names = [*(self._compose.settings.get("environment") or {})] if self._compose else []
        held = container["Config"]["Env"] or ()
        given = {k: v for k, v in self._envs.get(id, {}).items() if f"{k}={v}" in held}
        if self._image_defaults:
            # An image also keeps a copy of its container's configuration, which nothing can blank.
            if any(secret_values(given)):
                raise SandboxError(
                    "the image's entrypoint was given a secret, which a snapshot would keep\n"
                    "  fix: leave out `cache=True`, or install the agent in the image"
                )
            names += given
        if undone := {**dict.fromkeys(names, ""), **await self._undo_proxies(container)}:
            config["Env"] = [k if v is None else f"{k}={v}" for k, v in undone.items()]
        saved = await self._engine.call(lambda api: api.commit(id, _SNAPSHOTS, key, conf=config))
        return str(saved["Id"])

    async def _undo_proxies(self, container: Mapping[str, Any]) -> Mapping[str, str | None]:
        """The variables that keep this machine's proxies out of a snapshot of the container."""
        held = variables_of(container)
        proxies = {name: held[name] for name in PROXY_VARIABLES if held.get(name)}
        if not proxies:
            return {}
        if any(secret in url for secret in proxy_secrets() for url in proxies.values()):
            raise SandboxError(
                "the container's own program was given a proxy's password, which a snapshot "
                "would keep\n  fix: leave out `cache=True`, or install the agent in the image"
            )
        image = await self._images.get(container["Image"], self._platform, lambda line: None)
        return without_proxies(proxies, image, ())

    async def unused_snapshots(self) -> Mapping[str, int]:
        return await self._engine.call(_unused_snapshots)

    async def remove_snapshot(self, key: str) -> None:
        # Its base is the user's, even if that has lost its tag.
        await self._engine.find(lambda api: api.remove_image(f"{_SNAPSHOTS}:{key}", noprune=True))

    async def suspend(self, id: str) -> str:
        """Stopped, not paused: that frees the memory, and outlasts a restart of the engine."""
        for container in await self._members(id):
            await self._engine.call(methodcaller("stop", container, timeout=2))
        return id

    async def resume(self, id: str) -> str:
        for container in await self._members(id):
            await self._engine.call(methodcaller("start", container))
        return id

    def terminal_command(self, id: str) -> Sequence[str] | None:
        terminal = ["--tty"] if os.isatty(0) else []
        return ["docker", "exec", "--interactive", *terminal, id, "/bin/sh", "-c", _SHELL]

    async def _members(self, id: str) -> Sequence[str]:
        """The containers of a sandbox, oldest first, which is the order of their dependencies."""
        name = (await self._inspect(id))["Config"]["Labels"][_NAME]
        return [each["Id"] for each in reversed(await self._containers(f"{_NAME}={name}"))]

    async def _containers(self, *labels: str) -> Sequence[Mapping[str, Any]]:
        filters = {"label": [*labels]}
        return [*await self._engine.call(lambda api: api.containers(all=True, filters=filters))]

    async def _inspect(self, id: str) -> Mapping[str, Any]:
        container: Mapping[str, Any] | None = None
        if id == _id_of(id):
            container = await self._engine.find(lambda api: api.inspect_container(id))
        if container is None or not (container["Config"]["Labels"] or {}).get(_NAME):
            raise SandboxLostError(f"Docker has no sandbox {id}")
        return container


def _id_of(name: str) -> str:
    """A name for the container and its Compose project, which nobody else's would have."""
    if re.fullmatch(r"niceeval-[a-z0-9][a-z0-9_-]{0,52}", name):
        return name
    return f"niceeval-{hashlib.sha256(name.encode()).hexdigest()[:20]}"


def _held_image(api: Api, platform: Platform | None, name: str) -> Image:
    """One of another platform will not be used, so a result that came from it must be stale."""
    image: Image = api.inspect_image(name)
    if platform is None or platform.accepts(image):
        return image
    return {"Id": f"{platform} in place of {image['Id']}"}


def _unused_snapshots(api: Api) -> dict[str, int]:
    """An image is ours if it has our label and no tag but ours. Only its last layer is its own."""
    from docker.errors import NotFound

    in_use = {container["ImageID"] for container in api.containers(all=True)}
    found = {}
    for image in api.images(filters={"label": _NAME}):
        tag = re.fullmatch(rf"{_SNAPSHOTS}:([0-9a-f]{{32}})", " ".join(image["RepoTags"] or ()))
        if tag and image["Id"] not in in_use:
            with contextlib.suppress(NotFound):
                found[tag[1]] = api.history(image["Id"])[0]["Size"]
    return found


def _mistake(cause: str, fix: str) -> ne.ConfigError:
    return ne.ConfigError(where="", cause=cause, fix=fix)
