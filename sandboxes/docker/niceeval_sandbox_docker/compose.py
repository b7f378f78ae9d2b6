"""A sandbox that is one service of a Compose file. Each sandbox is a project of its own."""

import contextlib
import functools
import glob
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import trio

import niceeval_core as ne
from niceeval_core.extend import Diagnostic, SandboxError, SandboxSpec
from niceeval_sandbox_docker.engine import Engine, run_tool, tool_environment
from niceeval_sandbox_docker.images import Build, Images, Progress
from niceeval_sandbox_docker.platforms import Image, Platform, default_platform, parse_platform
from niceeval_sandbox_docker.proxies import configured_proxies, proxies_beside, without_proxies
from niceeval_sandbox_docker.readiness import wait_for_services

_BUILD_KEYS = {"context", "dockerfile", "args", "target"}
# An internal network still leads to the engine's host, unless its bridge has no address.
_CLOSED_NETWORK = {
    "internal": True,
    "driver_opts": {"com.docker.network.bridge.inhibit_ipv4": "true"},
}
_PROGRAMS = (["docker", "compose"], ["docker-compose"])
_RESOLVE = ("--file=-", "config", "--format=json")
_RESOLVE_SECONDS = 20
_DEFAULTED = re.compile(r"\$\{(\w+):?([-+])([^${}]*)\}")


class Compose:
    """With `adds_service`, the file may leave the sandbox's own service out.

    `platform` is for that service, whatever the file says.
    """

    def __init__(
        self,
        file: str,
        service: str | None,
        platform: Platform | None,
        *,
        adds_service: bool = False,
    ) -> None:
        self.default_platform = default_platform()
        self._platform = platform
        self._adds_service = adds_service and service is not None
        self.file = file
        self._service = service
        self._program: list[str] = []
        self._resolved: dict[str, Any] = {}
        self._images: dict[str, Image] = {}
        self._preparing = trio.Lock()

    @functools.cached_property
    def _written(self) -> dict[str, Any]:
        """The file as it is written. Planning reads this, and so needs no Compose."""
        import yaml

        try:
            with open(self.file, "rb") as file:
                written = yaml.safe_load(file)
        except (OSError, yaml.YAMLError) as error:
            fix = "give `compose=` the path of a Compose file, from the project root"
            raise self._mistake(f"cannot be read: {error}", fix) from error
        services = written.get("services") if isinstance(written, dict) else None
        if self._adds_service and isinstance(services, dict):
            services[self._service] = services.get(self._service) or {}
        if not (isinstance(services, dict) and services) or not all(
            isinstance(each, dict) for each in services.values()
        ):
            raise self._mistake("has no services", "describe each one under `services:`")
        return dict(written)

    @property
    def service(self) -> str:
        names = list(self._written["services"])
        name = self._service or (names[0] if len(names) == 1 else None)
        if name is None or name not in names:
            cause = f"has no service {name!r}" if name else "has several services"
            raise self._mistake(cause, f"set `service=` to one of: {', '.join(names)}")
        return str(name)

    def check(self, spec: SandboxSpec) -> None:
        main, services = self.service, self._written["services"]
        extended = [each.get("extends") for each in services.values()]
        if "include" in self._written or any(isinstance(e, dict) and "file" in e for e in extended):
            cause = "uses other Compose files, where a change would go unnoticed"
            raise self._mistake(cause, "put their services in this file")
        for name, each in services.items():
            if name != main and "container_name" in each:
                cause = f"names the container of {name}, so two attempts would collide"
                raise self._mistake(cause, "remove `container_name`, and use the service's name")
            mode = str(each.get("network_mode", "none"))
            if spec.network is False and mode != "none" and not mode.startswith("service:"):
                cause = f"gives {name} the network {mode!r}, against network=False"
                raise self._mistake(cause, "remove `network_mode`")
            if isinstance(build := each.get("build"), dict) and (odd := build.keys() - _BUILD_KEYS):
                cause = f"builds {name} with `{min(odd)}`, which is not supported"
                raise self._mistake(cause, "build that image yourself, and name it with `image:`")
        networks = self._written.get("networks") if spec.network is False else None
        for name, each in networks.items() if isinstance(networks, dict) else ():
            keys = each if isinstance(each, dict) else {}
            if keys.get("external") or keys.get("driver", "bridge") != "bridge":
                cause = f"has the network {name!r}, which may lead outside, against network=False"
                raise self._mistake(cause, "remove its `external` or its `driver`")
        if not (spec.image or spec.dockerfile or spec.snapshot or self._names_its_image):
            raise self._mistake(f"gives {main} no image", "add `image:` or `build:` to it")

    @property
    def _names_its_image(self) -> bool:
        return bool(self._written["services"][self.service].keys() & {"image", "build", "extends"})

    @functools.cached_property
    def inputs(self) -> list[str]:
        """The file and all that it takes from this machine, as globs."""
        paths = [self.file, self._path(".env")]
        for kind in ("configs", "secrets"):
            entries = (self._written.get(kind) or {}).values()
            paths += [self._path(each["file"]) for each in entries if "file" in (each or {})]
        for service in self._written["services"].values():
            paths += map(self._path, _files_named_by(service, self._with_defaults))
            if build := service.get("build"):
                files = self._build_of(build).files().values()
                paths += [os.path.relpath(path) for path in files if not path.is_dir()]
        return [glob.escape(path) for path in paths]

    def _with_defaults(self, written: str) -> str:
        """With its default in the place of each variable that Compose will find unset."""
        text = ""
        with contextlib.suppress(OSError):
            env_file = Path(self.file).with_name(".env")
            text = env_file.read_text(encoding="utf-8-sig", errors="replace")
        given = {*re.findall(r"(?m)^\s*(?:export\s+)?(\w+)", text), *tool_environment()}

        def default(found: re.Match[str]) -> str:
            name, sign, value = found.groups()
            return found[0] if name in given else value if sign == "-" else ""

        return _DEFAULTED.sub(default, written)

    def _path(self, written: str) -> str:
        if "$" in written:
            written = self._with_defaults(written)
        if "$" in written:
            cause = f"has a variable in the path {written}, where a change would go unnoticed"
            raise self._mistake(cause, "write the path out")
        return os.path.normpath(os.path.join(os.path.dirname(self.file), written))

    def _build_of(self, build: str | Mapping[str, Any]) -> Build:
        keys: Mapping[str, Any] = {"context": build} if isinstance(build, str) else build
        context = self._path(keys.get("context", "."))
        dockerfile = os.path.join(context, keys.get("dockerfile", "Dockerfile"))
        return Build(dockerfile, context, keys.get("args") or {}, keys.get("target"))

    def _mistake(self, cause: str, fix: str) -> ne.ConfigError:
        return ne.ConfigError(where="", cause=f"the Compose file {self.file} {cause}", fix=fix)

    def sources(self, main: str | Build | None) -> Iterator[tuple[str | Build, Platform | None]]:
        """What each service starts from, and for which platform. `main` replaces the sandbox's."""
        for name, service in ({self.service: {}, **self._services()}).items():
            if source := (name == self.service and main) or self._source_of(service):
                yield source, self._platform_of(name, service)

    def _source_of(self, service: Mapping[str, Any]) -> str | Build:
        build = service.get("build")
        return self._build_of(build) if build else str(service.get("image") or "")

    def _platform_of(self, name: str, service: Mapping[str, Any]) -> Platform | None:
        if name == self.service and self._platform:
            return self._platform
        written = parse_platform(service.get("platform"), f"the platform of {name} in {self.file}")
        return written or self.default_platform

    def _services(self) -> Mapping[str, Any]:
        """The services, for their images. Compose is slow, so it is asked only if need be."""
        written: Mapping[str, Any] = self._written["services"]
        keys = ("image", "build", "platform")
        sources = str([each.get(key) for each in written.values() for key in keys])
        is_indirect = any(each.keys() & {"extends", "profiles"} for each in written.values())
        if not (is_indirect or "$" in sources or "'args'" in sources):
            return written
        for program in _PROGRAMS:
            with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
                said = subprocess.check_output(
                    [*program, "--project-name=niceeval", f"--file={self.file}", *_RESOLVE],
                    input=self._filler(),
                    stderr=subprocess.DEVNULL,
                    env=tool_environment(),
                    timeout=_RESOLVE_SECONDS,
                )
                return dict(json.loads(said)["services"])
        return {}

    def _filler(self) -> bytes:
        """Compose refuses a service with no image, and the real one is not known yet."""
        services = {} if self._names_its_image else {self.service: {"image": "scratch"}}
        return json.dumps({"services": services}).encode()

    async def prepare(self, images: Images, progress: Progress, *, main: bool) -> Image | None:
        """Get the other services' images, and with `main` return the sandbox's own."""
        async with self._preparing:
            if not self._resolved:
                said = await self._run("niceeval", *_RESOLVE, stdin=self._filler())
                self._resolved = json.loads(said)
            for name, service in self._resolved["services"].items():
                if name not in self._images and (main or name != self.service):
                    source, platform = self._source_of(service), self._platform_of(name, service)
                    self._images[name] = await images.get(source, platform, progress)
        return self._images[self.service] if main else None

    @property
    def settings(self) -> Mapping[str, Any]:
        """Of the sandbox's own service, once it has been prepared."""
        return dict(self._resolved["services"].get(self.service, {}))

    @property
    def platform(self) -> Platform | None:
        """Of the sandbox's own service, once it has been prepared."""
        return self._platform_of(self.service, self.settings)

    @property
    def host_names(self) -> list[str]:
        """The names by which the services reach one another, once they have been prepared."""
        names = []
        for name, service in self._resolved["services"].items():
            names += [name, service.get("hostname")]
            names += (link.rpartition(":")[2] for link in service.get("links") or ())
            for network in (service.get("networks") or {}).values():
                names += (network or {}).get("aliases") or ()
        return [*filter(None, names)]

    def left_to_the_engine(self) -> dict[str, Image]:
        """The images of the other services that have no platform set, by service."""
        return {
            name: image
            for name, image in self._images.items()
            if name != self.service
            and not self._platform_of(name, self._resolved["services"][name])
        }

    def _overlay(self, name: str, image: Image, offline: bool) -> dict[str, Any]:
        """A service's image, and the proxies that it gets in place of those that Compose adds."""
        service, configured = self._resolved["services"].get(name, {}), configured_proxies()
        given = service.get("environment") or {}
        environment = without_proxies(configured, image, given)
        if name != self.service and not offline:
            environment |= proxies_beside(given, configured, self.host_names)
        keys = {"image": image["Id"], "environment": environment}
        platform = self._platform_of(name, service)
        return keys | ({"platform": str(platform)} if platform else {})

    async def up(
        self,
        engine: Engine,
        project: str,
        image: Image,
        main: Mapping[str, Any],
        labels: Mapping[str, str],
        offline: bool,
    ) -> list[Diagnostic]:
        """Start every service and wait for its health. Returns warnings of those that exited.

        The sandbox's own service starts from `image`, with `main` laid over its settings.
        """
        images = {**self._images, self.service: image}
        services = {name: self._overlay(name, each, offline) for name, each in images.items()}
        own = services[self.service]
        own |= {**main, "environment": own["environment"] | main.get("environment", {})}
        for service in services.values():
            service |= {"labels": labels, "pull_policy": "never"}
        # Under a name that the file gives, Compose would take an existing network as it is.
        networks = {
            name: {**_CLOSED_NETWORK, "name": f"{project}_{name}"}
            for name in self._resolved.get("networks", ())
        }
        overlay = {"services": services, "networks": networks if offline else {}}
        text = json.dumps(overlay).replace("$", "$$").encode()
        # Cut short, it could leave a request with the engine that makes a container later.
        with trio.CancelScope(shield=True):
            await self._run(project, "--file=-", "up", "--no-build", "--no-start", stdin=text)
        try:
            await self._run(
                project, "--file=-", "up", "--no-build", "--no-recreate", "--wait", stdin=text
            )
        except SandboxError as error:
            # Compose stops waiting at a job that has ended well, unless a service depends on that.
            if "exited (0)" not in str(error):
                raise
            return await wait_for_services(
                engine, project, self._resolved["services"], self.service
            )
        return []

    async def find_program(self) -> list[str]:
        for program in () if self._program else _PROGRAMS:
            if shutil.which(program[0]):
                done = await run_tool([*program, "version", "--short"])
                if done.returncode == 0 and not done.stdout.startswith(b"1."):
                    self._program = program
                    break
        if not self._program:
            raise ne.ExperimentFatalError(
                f"{self.file} needs Docker Compose 2 or later\n"
                "  fix: install it, until `docker compose version` works"
            )
        return self._program

    async def _run(self, project: str, *args: str, stdin: bytes = b"") -> bytes:
        options = ["--ansi=never", f"--project-name={project}", f"--file={self.file}"]
        done = await run_tool([*await self.find_program(), *options, *args], stdin)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-2000:]
            raise SandboxError(f"Compose failed on {self.file}:\n{said}")
        return done.stdout


def _files_named_by(service: Mapping[str, Any], filled: Callable[[str], str]) -> Iterator[str]:
    env_files = service.get("env_file") or []
    for each in [env_files] if isinstance(env_files, str) else env_files:
        yield each if isinstance(each, str) else each["path"]
    for each in service.get("volumes") or []:
        is_short = isinstance(each, str)
        source = filled(each).partition(":")[0] if is_short else filled(each.get("source", ""))
        if source.startswith((".", "$")):
            yield source
