"""Finding an agent's CLI in a sandbox, and putting the pinned version there if it is lacking."""

import functools
import hashlib
import json
import os
import re
import sys
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import Context
from niceeval_core.kits.cli_agent import downloads
from niceeval_core.model.abilities import supports
from niceeval_core.model.errors import SandboxError, TreatmentError
from niceeval_core.model.values import Json
from niceeval_core.sandbox import transfer
from niceeval_core.sandbox.commands import run_script
from niceeval_core.sandbox.git.command import without_credentials
from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.sandbox.programs import (
    ask_on_host,
    digest_of_program,
    find_on_host,
    version_on_host,
)
from niceeval_core.sandbox.provider import SharesHost
from niceeval_core.sandbox.scratch import SCRATCH, unique_name
from niceeval_core.usercode.arguments import mistake
from niceeval_core.usercode.reads import untracked_reads
from niceeval_core.usercode.waiting import untimed

_VERSION = re.compile(r"\d+(?:\.\d+)+(?:[-.]?[A-Za-z][0-9A-Za-z]*(?:\.\d+)*)?")
_ARCHITECTURES = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64"}
# Arguments: a program, the start of PATH, the workdir and a name for a scratch folder. It prints
# the program's path, if it is there, and leaves that in $1 for the script that follows.
_LOCATE = r"""found=$(PATH="$2$PATH"; command -v "$1") || exit 0
[ -f "$found" ] && [ -x "$found" ] || exit 0
case $found in /*) ;; *) found=$PWD/$found;; esac
printf '%s\000' "$found"; shift; set -- "$found" "$@"
"""
# Even for this a CLI may write to its home, which a chain would take for an eval's doing.
_ASK_VERSION = """home=$(scratch "$3" "$4") || exit
trap 'rm -rf "$home"' EXIT
PATH="$2$PATH" HOME=$home TMPDIR=$home "$1" --version"""
_PLATFORM = """uname -s; uname -m
if glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null); then echo "${glibc#* }"
elif ls /lib/ld-musl-* >/dev/null 2>&1; then echo musl; else echo unknown; fi"""
# PYENV_VERSION wakes a pyenv shim whose version is installed but not selected.
_FIND_PYTHON = """code='import os, sys
assert sys.version_info >= tuple(map(int, sys.argv[1].split(".")))
print("%d.%d" % sys.version_info[:2], os.path.realpath(sys._base_executable))'
least=$1; shift
for v in "$least" 3.12 3.13 3.14; do
  PYENV_VERSION=$v "python$v" -Ic "$code" "$least" 2>/dev/null && exit
done
for each in "$@" python3 "$(uv python find --no-project ">=$least" 2>/dev/null)"; do
  "$each" -Ic "$code" "$least" 2>/dev/null && exit
done; exit 0"""
# By hand, since slim images lack `venv`. The first start proves that it works, and writes bytecode.
_MAKE_ENVIRONMENT = """set -e; cd "$1"; packages=env/lib/python$4/site-packages
mkdir -p env/bin "$packages"; ln -s "$2" env/bin/python
printf 'home = %s\\ninclude-system-site-packages = false\\n' "${2%/*}" > env/pyvenv.cfg
echo 'import site, sys; site.addsitedir(sys.prefix[:-3] + "site")' > "$packages/niceeval.pth"
printf '#!/bin/sh\\nexec "${0%%/*}/python" "${0%%/*}/../../site/bin/%s" "$@"\\n' "$3" > "env/bin/$3"
chmod +x "env/bin/$3"; unset PYTHONDONTWRITEBYTECODE; mkdir home; HOME=$PWD/home; cd home
"$1/env/bin/$3" --help >/dev/null; cd ..; rm -rf home"""
_LIST_PACKAGES = """python=$(sed -n '1s/^#! *\\(\\/[^ ]*python[^ ]*\\).*/\\1/p' "$1")
[ -x "$python" ] || python=${1%/*}/python; echo "$python"
"$python" -Ic 'import os, sys
for folder in filter(os.path.isdir, reversed(sys.path)):
    for name in sorted(os.listdir(folder)):
        if name.endswith(".dist-info"): print(*name[:-10].rsplit("-", 1))'"""
_LIST_PLUGINS = """import importlib.metadata, sys
for each in importlib.metadata.distributions():
    if sys.argv[1] in each.entry_points.groups: print(each.name, each.version)"""
_FIND_COPY = """for base in /opt /var/tmp /tmp; do
  case "$base/" in "$1"/*) continue;; esac
  [ -d "$base/$2" ] && echo "ready $(readlink "$base/$2")" && exit
  [ -z "$free" ] && [ -w "$base" ] && free=$base
done; [ -n "$free" ] && echo "free $free/$2" || { echo "no folder is writable" >&2; exit 1; }"""


@attrs.frozen(kw_only=True)
class Installed:
    """A CLI that works in one sandbox. A Python CLI also has its interpreter and its packages."""

    path: str
    version: str | None
    python: str | None = None
    packages: Mapping[str, str] = attrs.field(factory=dict)


class _NoPythonError(SandboxError):
    """The sandbox has no Python that is new enough for the CLI."""


@attrs.frozen(kw_only=True)
class Installer:
    """Finds or installs one CLI. Make it with the agent, and call `ensure` in each attempt.

        Installer(command="claude", version=version, executable=executable,
                  npm="@anthropic-ai/claude-code-{os}-{arch}{musl}@{version}", program="claude")
        Installer(command="codex", version=version, default_version="0.169.0",
                  npm="@openai/codex@{version}-{os}-{arch}", program="vendor/*/bin/codex")
        Installer(command="bub", version=version, pip="bub", python="3.12",
                  plugins=["bub-mcp==0.3.1", "./plugins/memory"])

        self.layer = ne.Layer().setup(installer, cache=True)  # a snapshot then holds the copy
        cli = await installer.ensure(sandbox, ctx)            # cli.path, cli.version, cli.python

    `executable` is used as it is, and must be `version` if that is given. Otherwise `command` is
    taken from `path_prepend` or PATH if it is `version`, or if none is pinned. Otherwise `version`
    or `default_version` is fetched once, on the host, so the sandbox needs no network and no node.

    `npm` names a package that holds the program at the glob `program`. A script for the sandbox's
    own node may need more: name each after a space, as `NAME@VERSION`. `pip` names a package that
    gets an environment of its own with `plugins` (requirements, or paths from the project root),
    on the sandbox's own Python, which must be `python` or newer.
    """

    command: str
    version: str | None = None
    default_version: str | None = None
    executable: str | None = None
    path_prepend: tuple[str, ...] = attrs.field(default=(), converter=tuple[str, ...])
    npm: str | None = None
    program: str = ""
    pip: str | None = None
    python: str = "3.12"
    plugins: tuple[str, ...] = attrs.field(default=(), converter=tuple[str, ...])

    def __attrs_post_init__(self) -> None:
        version = self.version
        if version is not None and not (isinstance(version, str) and _VERSION.fullmatch(version)):
            cause = _("`version` is {version!r}, which is not one exact version")
            fix = _('write it in full, as in version="1.2.3"')
            raise mistake(cause.format(version=version), fix)

    @property
    def __name__(self) -> str:
        return f"install_{self.command}"

    @property
    def _before_path(self) -> str:
        return "".join(f"{folder}:" for folder in self.path_prepend)

    async def __call__(self, sandbox: Sandbox, ctx: Context) -> None:
        """As a set-up step. It runs before the user's, which may yet bring what is missing."""
        if self.executable or supports(sandbox.provided, SharesHost):
            return
        if (self.version or self.default_version) and not await self._find(sandbox):
            try:
                await self._install(sandbox, ctx)
            except _NoPythonError:
                return

    async def ensure(self, sandbox: Sandbox, ctx: Context) -> Installed:
        """Find or install the CLI, and record it with the attempt. Calls may overlap.

        Raises:
            SandboxError: It is not there and could not be installed. The message says why.
            TreatmentError: The environment of `executable` lacks one of `plugins`.
        """
        if cli := await self._find(sandbox):
            source = "executable" if self.executable else "PATH"
        else:
            cli, source = await self._install(sandbox, ctx), "pip" if self.pip else "npm"
        details: dict[str, Json] = {"version": cli.version, "source": source}
        if self.pip:
            details["plugins"] = [without_credentials(each) for each in self.plugins]
            details["packages"] = dict(cli.packages)
        ctx.record_installed(self.command, details)
        return cli

    def programs_on_host(self) -> dict[str, str]:
        """What `ensure` would find or install on this machine, for `RunsHostPrograms`."""
        plugins = f"{self.command} plugins"
        found: dict[str, str | None] = {plugins: "none"} if self.pip and not self.plugins else {}
        name, path = self.command, None
        if self.executable or not self.plugins:
            folders = [*self.path_prepend, *os.get_exec_path()]
            path = find_on_host(self.executable or self.command, folders)
            # `ensure` may find and record another in the workdir, which must not pass for a change.
            is_placed = os.path.isabs(self.executable or "")
            if not (is_placed or all(map(os.path.isabs, self.path_prepend))):
                name = f"{self.command} on PATH"
        if path is None and self.executable:
            return {}
        if path is None:
            found[name] = self.default_version
        elif self.pip:
            try:
                found[name], found[plugins] = self._inspect_on_host(path)
            except (OSError, ValueError):
                return {}
        elif not self.version:
            found[name] = version_on_host([path], _VERSION.pattern)
        if self.version:
            found.pop(name, None)
        return {each: version for each, version in found.items() if version}

    def _inspect_on_host(self, path: str) -> tuple[str, str]:
        """A Python CLI's version, and the packages that have an entry point in its group."""
        cli = self._python_cli(path, ask_on_host(["sh", "-c", _LIST_PACKAGES, "sh", path]))
        if not (cli.version and cli.python) or self.version not in (None, cli.version):
            return digest_of_program(path), "none"
        plugins = ask_on_host([cli.python, "-IBc", _LIST_PLUGINS, self.command]).splitlines()
        others = {each for each in plugins if _name_of(each) != _name_of(self.pip or "")}
        return cli.version, ", ".join(sorted(others)) or "none"

    async def _find(self, sandbox: Sandbox) -> Installed | None:
        if self.plugins and not self.executable:
            return None
        name = self.executable or self.command
        cli = await self._inspect(sandbox, name)
        if cli and self.version in (None, cli.version):
            if lacking := [each for each in self.plugins if _name_of(each) not in cli.packages]:
                message = _("{path} lacks {plugins}; leave `executable` out to have them installed")
                listed = ", ".join(map(without_credentials, lacking))
                raise TreatmentError(message.format(path=cli.path, plugins=listed))
            return cli
        if not self.executable:
            return None
        if cli is None:
            raise SandboxError(_("the sandbox has no program {path}").format(path=name))
        raise self._wrong_version(cli, self.version)

    async def _inspect(self, sandbox: Sandbox, name: str) -> Installed | None:
        """Find a program and its version with one command, since each is slow in a container."""
        script = f"{_LIST_PACKAGES} || :" if self.pip else f"{_ASK_VERSION} 2>/dev/null || :"
        doing = _("look for {path}").format(path=name)
        printed = await self._run_on_program(sandbox, script, name, doing)
        path, is_there, said = printed.partition("\0")
        if not is_there:
            return None
        if self.pip:
            return self._python_cli(path, said)
        version = _VERSION.search(said)
        return Installed(path=path, version=version[0] if version else None)

    async def _run_on_program(self, sandbox: Sandbox, script: str, name: str, doing: str) -> str:
        arguments = (name, self._before_path, sandbox.workdir, unique_name("version"))
        script = SCRATCH + _LOCATE + script
        return await run_script(sandbox.provided, script, *arguments, doing=doing)

    def _python_cli(self, path: str, listing: str) -> Installed:
        python, *lines = listing.splitlines()
        packages = {_name_of(line): line.rpartition(" ")[2] for line in lines}
        version = packages.get(_name_of(self.pip or ""))
        return Installed(
            path=path, version=version, python=python if version else None, packages=packages
        )

    def _wrong_version(self, cli: Installed, wanted: str | None) -> SandboxError:
        message = _("{path} is version {found}, and {wanted} is pinned")
        found = cli.version or _("unknown")
        return SandboxError(message.format(path=cli.path, found=found, wanted=wanted))

    async def _install(self, sandbox: Sandbox, ctx: Context) -> Installed:
        if not (version := self.version or self.default_version):
            message = _("the sandbox has no `{command}`; set `version` to have it installed")
            raise SandboxError(message.format(command=self.command))
        install = self._from_pip if self.pip else self._from_npm
        # An install is shared, so the attempt that happens to come first does not pay for it.
        with untimed(), untracked_reads():
            try:
                path = await install(sandbox, ctx, version)
            except (SandboxError, OSError) as error:
                kind = type(error) if isinstance(error, SandboxError) else SandboxError
                message = _("could not install {command} {version}: {cause}")
                cause = message.format(command=self.command, version=version, cause=error)
                raise kind(cause) from error
        cli = await self._inspect(sandbox, path)
        if cli is None:
            raise SandboxError(_("the sandbox has no program {path}").format(path=path))
        if cli.version is None:  # Again, to show why it does not start.
            doing = _("start {path}").format(path=path)
            await self._run_on_program(sandbox, _ASK_VERSION, path, doing)
        if cli.version != version:
            raise self._wrong_version(cli, version)
        return cli

    async def _from_npm(self, sandbox: Sandbox, ctx: Context, version: str) -> str:
        system, machine, libc = await _platform(sandbox)
        named = (self.npm or "").format(
            version=version,
            os=system,
            arch=_ARCHITECTURES.get(machine, machine),
            musl="-musl" if libc == "musl" else "",
        )
        package, *libraries = named.split(" ")
        pattern = f"package/{self.program or self.command}"

        async def build(folder: Path) -> None:
            ctx.progress(_("fetching {package}").format(package=package))
            await downloads.fetch_npm(package, folder)
            if not any(folder.glob(pattern)):
                message = _("{package} holds no {path}")
                raise SandboxError(message.format(package=package, path=pattern))
            for library in libraries:
                place = folder / "node_modules" / library.rpartition("@")[0]
                place.parent.mkdir(parents=True, exist_ok=True)
                await downloads.fetch_npm(library, folder / "node_modules")
                (folder / "node_modules/package").rename(place)

        folder = await _place(sandbox, self._key(version, named), build)
        script = 'cd "$1" && for each in $2; do printf %s "$1/$each"; break; done'
        doing = _("look for {path}").format(path=pattern)
        return await run_script(sandbox.provided, script, folder, pattern, doing=doing)

    async def _from_pip(self, sandbox: Sandbox, ctx: Context, version: str) -> str:
        is_host = supports(sandbox.provided, SharesHost)
        series, python = await _find_python(sandbox, self.python)
        platform = await _platform(sandbox)
        target = ["--python", python] if is_host else _wheel_options(series, *platform)
        requirements = [f"{self.pip}=={version}", *sorted(set(self.plugins))]
        contents = await trio.to_thread.run_sync(lambda: list(map(_content_of, requirements)))

        async def build(folder: Path) -> None:
            ctx.progress(_("fetching {package}").format(package=requirements[0]))
            await downloads.fetch_pip(requirements, folder, target)
            if is_host:
                script = ("sh", "-c", _MAKE_ENVIRONMENT, "sh")
                await downloads.run_on_host(*script, folder, python, self.command, series)

        async def finish(folder: str) -> None:
            arguments = (folder, python, self.command, series)
            doing = _("make a Python environment")
            await run_script(sandbox.provided, _MAKE_ENVIRONMENT, *arguments, doing=doing)

        key = self._key(version, platform, series, python, target, contents)
        return f"{await _place(sandbox, key, build, finish)}/env/bin/{self.command}"

    def _key(self, version: str, *rest: object) -> str:
        digest = hashlib.sha256(json.dumps(rest).encode()).hexdigest()
        return f"{self.command}-{version}-{digest[:16]}"


async def _place(
    sandbox: Sandbox,
    key: str,
    build: Callable[[Path], Awaitable[None]],
    finish: Callable[[str], Awaitable[None]] | None = None,
) -> str:
    """The cached folder itself, or a copy in the sandbox that `finish` has completed."""
    if supports(sandbox.provided, SharesHost):
        return str(await downloads.cached(key, build))
    run = functools.partial(run_script, sandbox.provided, doing=_("copy it into the sandbox"))
    answer = await run(_FIND_COPY, sandbox.workdir, f"niceeval-{key}")
    state, path = answer.strip().split(" ", 1)
    if state == "ready":
        return path
    source, copy = await downloads.cached(key, build), f"{path}-{os.urandom(4).hex()}"
    entries = await trio.to_thread.run_sync(transfer.upload_entries, source)
    await transfer.put(sandbox.provided, entries, copy)
    if finish:
        await finish(copy)
    await run('chmod -R a+rX "$1" && { ln -sn "$1" "$2" || [ -d "$2" ]; }', copy, path)
    return copy


async def _platform(sandbox: Sandbox) -> tuple[str, str, str]:
    """The system, the machine, and glibc's version or `musl`."""
    said = await run_script(sandbox.provided, _PLATFORM, doing=_("tell the sandbox's platform"))
    system, machine, libc = said.lower().split()
    return system, machine, libc


async def _find_python(sandbox: Sandbox, least: str) -> tuple[str, str]:
    """A series such as 3.12, and an interpreter of it."""
    if supports(sandbox.provided, SharesHost):
        said = await downloads.run_on_host("sh", "-c", _FIND_PYTHON, "sh", least, sys.executable)
    else:
        said = await run_script(sandbox.provided, _FIND_PYTHON, least, doing=_("look for Python"))
    if not said:
        message = _("it needs Python {least} or newer, and the sandbox has none")
        raise _NoPythonError(message.format(least=least))
    series, path = said.strip().split(" ", 1)
    return series, path


def _wheel_options(series: str, system: str, machine: str, libc: str) -> list[str]:
    if libc == "musl":
        tags = ["musllinux_1_2", "musllinux_1_1"]
    elif system == "linux":
        newest = int(libc.split(".")[1]) if libc.startswith("2.") else 17
        tags = [*(f"manylinux_2_{minor}" for minor in range(newest, 4, -1)), "manylinux2014"]
    else:
        tags = ["macosx_14_0"]
    platforms = (f"--platform={tag}_{machine}" for tag in tags)
    return [f"--python-version={series}", "--only-binary=:all:", *platforms]


def _name_of(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def _content_of(requirement: str) -> str:
    """A plugin on disk changes under one name, so it is known by its files."""
    if not downloads.is_path(requirement):
        return requirement
    entries = transfer.upload_entries(Path(requirement), downloads.NOT_SOURCE).items()
    files = [(n, hashlib.sha256(p.read_bytes()).hexdigest()) for n, p in entries if p.is_file()]
    return json.dumps(files)
