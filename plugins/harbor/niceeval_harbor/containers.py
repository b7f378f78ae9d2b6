"""From a task's `[environment]` and its folder to a sandbox that is ready for use."""

import os
import re
from pathlib import Path
from typing import Any

import attrs
import trio
import yaml

import niceeval_core as ne
from niceeval_harbor.baseline import take_baseline
from niceeval_harbor.config import MAIN, Environment, Healthcheck, McpServer
from niceeval_harbor.files import Upload, read_text
from niceeval_harbor.messages import _, mistake, unsupported
from niceeval_harbor.variables import resolve_env, resolve_header

ROOT = "root"
AGENT_LOGS, VERIFIER_LOGS, ARTIFACTS = "/logs/agent", "/logs/verifier", "/logs/artifacts"
_COMPOSE = "docker-compose.yaml"
_STARTS_SOMETHING = re.compile(r"(?im)^\s*(ENTRYPOINT\s+(?!\[\s*\])|HEALTHCHECK\s+(?!NONE))")
_COPIES = re.compile(r"(?im)^\s*(?:COPY|ADD)\s+(?!.*--from)(.*)\s\S+\s*$")
_VARIABLE = re.compile(r"\$(?:\{([A-Za-z_]\w*)(:?[-+])?|([A-Za-z_]\w*))")
_GIVEN_TO_COMPOSE = re.compile(r"PATH|HOME|XDG_RUNTIME_DIR|DOCKER_\w*")
_EMPTYING = """set -e
for p do
  if [ -L "$p" ] || [ ! -d "$p" ]; then rm -f "$p"; fi
  mkdir -p "$p"; rm -rf "$p"/* "$p"/.[!.]* "$p"/..?*
  [ "$p" = /tests ] || chmod 777 "$p"
done"""


@attrs.frozen(kw_only=True)
class Container:
    """`files` go into the workdir. `services` are those beside the main one."""

    layer: ne.Layer
    files: Upload | None
    services: frozenset[str]

    async def start(self, sandbox: ne.Sandbox) -> None:
        root = sandbox.as_user(ROOT)
        if self.files:
            await self.files.to(root, ".")
        script = 'mkdir -p "$@" && chmod 777 "$@"'
        await quietly(root, script, AGENT_LOGS, VERIFIER_LOGS, ARTIFACTS)
        await take_baseline(sandbox, root)


def describe_container(
    settings: Environment, folder: Path, where: Path, *, is_offline: bool, is_copied: bool = True
) -> Container:
    """`folder` holds its Dockerfile or Compose file, or with `is_copied` its first files."""
    _refuse_hardware(settings, where)
    dockerfile, compose = folder / "Dockerfile", folder / _COMPOSE
    image, is_built = settings.docker_image, dockerfile.is_file() and not settings.docker_image
    requires: dict[str, Any] = {}
    services = _read_services(compose, settings) if compose.is_file() else {}
    if compose.is_file():
        requires = {"compose": str(compose), "service": MAIN, "image_defaults": True}
        main = services.pop(MAIN, None) or {}
        if ("build" in main and not image) or ("image" in main and not is_built):
            image, is_built = None, False
    elif not (image or is_built):
        cause = _("the task has no docker_image, Dockerfile or docker-compose.yaml")
        raise mistake(folder, cause, _("add one of them"))
    if dockerfile.is_file():
        text = dockerfile.read_text(encoding="utf-8-sig", errors="replace")
        if _STARTS_SOMETHING.search(text):
            requires["image_defaults"] = True
        if is_built:
            _refuse_unsent_files(text, folder)
    is_copied = is_copied and not (dockerfile.exists() or compose.exists())
    return Container(
        layer=ne.Layer(
            image=image,
            dockerfile=str(dockerfile) if is_built else None,
            workdir=settings.workdir or None,
            env=resolve_env(settings.env, where),
            cpus=settings.cpus,
            memory_mb=settings.memory_mb,
            network=False if is_offline else None,
            requires=requires,
            prefers={"image_defaults": True},
            reusable=False,
        ),
        files=Upload(folder) if is_copied and folder.is_dir() else None,
        services=frozenset(services),
    )


def describe_mcp_server(server: McpServer, where: Path) -> dict[str, Any]:
    if server.transport == "stdio":
        return {"command": server.command, "args": server.args}
    headers = {name: resolve_header(value, where) for name, value in server.headers.items()}
    kind = {"type": "sse"} if server.transport == "sse" else {}
    return {"url": server.url, "headers": headers, **kind}


async def wait_until_healthy(sandbox: ne.Sandbox, check: Healthcheck) -> str | None:
    """Returns what is wrong, if it never is."""
    grace_ends, failures = trio.current_time() + check.start_period_sec, 0
    while True:
        is_starting = trio.current_time() < grace_ends
        result = await sandbox.shell(check.command, timeout=check.timeout_sec)
        if result.exit_code == 0:
            return None
        failures += not is_starting
        if not is_starting and failures >= check.retries:
            problem = _("the health check `{command}` kept failing, last with exit code {code}")
            return problem.format(command=check.command, code=result.exit_code)
        await trio.sleep(check.start_interval_sec if is_starting else check.interval_sec)


async def empty_folders(root: ne.Sandbox, *folders: str) -> None:
    await quietly(root, _EMPTYING, *folders)


async def quietly(sandbox: ne.Sandbox, script: str, *args: str) -> str:
    """Housekeeping, which is no part of the attempt's evidence. Returns what it printed."""
    return (await sandbox.observed_by(None).run("sh", "-c", script, "sh", *args, check=True)).stdout


def _refuse_hardware(settings: Environment, where: Path) -> None:
    needs = {
        f'os = "{settings.os}"': settings.os != "linux",
        f"gpus = {settings.gpus}": settings.gpus,
        "tpu": settings.tpu,
    }
    if asked := [f"`{name}`" for name, is_needed in needs.items() if is_needed]:
        raise unsupported(where, ", ".join(asked))


def _refuse_unsent_files(dockerfile: str, folder: Path) -> None:
    sources = {word.strip('[]",') for line in _COPIES.findall(dockerfile) for word in line.split()}
    copied = {Path(source).parts[:1] for source in sources}
    ignore = folder / ".dockerignore"
    ignored = (
        {line.strip("/* ") for line in read_text(ignore).splitlines()} if ignore.is_file() else ()
    )
    for name in (".env", ".git"):
        if (folder / name).exists() and name not in ignored and copied & {(), ("*",), (name,)}:
            raise unsupported(folder, _("{name} in its build context").format(name=name))


def _read_services(file: Path, settings: Environment) -> dict[str, Any]:
    try:
        written = yaml.safe_load(read_text(file))
    except yaml.YAMLError as error:
        cause = _("it is not YAML: {error}").format(error=error)
        raise mistake(file, cause, _("correct the Compose file")) from None
    services = written.get("services") if isinstance(written, dict) else None
    if not (
        isinstance(services, dict) and all(isinstance(s, dict | None) for s in services.values())
    ):
        raise mistake(file, _("it has no services"), _("correct the Compose file"))
    _refuse_variables(written, file, settings)
    return dict(services)


def _refuse_variables(written: object, file: Path, settings: Environment) -> None:
    """Harbor fills these from the host, the task and itself, and the provider would not.

    A default will do, unless the task sets the variable or Compose is run with this machine's.
    """
    text = yaml.safe_dump(written).replace("$$", "")
    known = _set_beside(file)
    for braced, default, bare in _VARIABLE.findall(text):
        name = braced or bare
        is_set_elsewhere = name in settings.env or _GIVEN_TO_COMPOSE.fullmatch(name)
        if name not in known and (not default or is_set_elsewhere):
            raise unsupported(file, _("the variable {name} in a Compose file").format(name=name))


def variables_passed_over(folder: Path) -> list[str]:
    """Those of a Compose file that this machine sets. Harbor would have used its values."""
    if not (file := folder / _COMPOSE).is_file():
        return []
    found = _VARIABLE.findall(read_text(file).replace("$$", ""))
    defaulted = {name for name, default, _bare in found if default}.difference(_set_beside(file))
    # Not looked up one by one, which would make results depend on values that have no effect.
    return sorted(defaulted.intersection(os.environ))


def _set_beside(file: Path) -> list[str]:
    env_file = file.with_name(".env")
    text = read_text(env_file) if env_file.is_file() else ""
    return re.findall(r"(?m)^\s*(?:export\s+)?(\w+)\s*=", text)
