"""Finding the CLI in a sandbox, and the environment that it runs in."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence

import attrs

import niceeval_core as ne
from niceeval_adapter_zcode import timing
from niceeval_adapter_zcode.providers import CURRENT_CONFIG
from niceeval_core.extend import secret_values, version_on_host

_VERSION = r"\d+\.\d+[\w.+-]*"
# Prints the path, its modification time and the built-in table of providers, then the environment.
_LOOK = """case $1 in /*) file=$1;; */*|*.cjs) file=$PWD/$1;; *) file=$(command -v "$1");; esac
stamp=$(stat -L -c %y "$file" 2>/dev/null || stat -L -f %Fm "$file" 2>/dev/null) || stamp=
real=$(readlink -f "$file" 2>/dev/null) || real=$file
table=
for folder in ../config/provider provider; do
  [ -f "${real%/*}/$folder/zcode-builtin.json" ] && table=${real%/*}/$folder/zcode-builtin.json
done
printf '%s\\n' "$file" "$stamp" "$table"; env"""
_EVERY_SANDBOXES = ("HOME", "TMPDIR", "PWD", "OLDPWD", "SHLVL", "_", "NICEEVAL_COMMAND")


@attrs.frozen(kw_only=True, repr=False)
class Cli:
    """`stamp` tells builds apart, and is empty if there is no such file."""

    path: str
    stamp: str
    table: str
    sandbox_env: Mapping[str, str]

    @property
    def argv(self) -> list[str]:
        return ["node", self.path] if self.path.endswith(".cjs") else [self.path]

    @property
    def not_found(self) -> str:
        return f"ZCode was not found at {self.path}. Give executable= the path of its zcode.cjs"

    def environment(self, home: str) -> dict[str, str]:
        env = dict.fromkeys(("HOME", "USERPROFILE", "ZCODE_DATA_BASE_DIR"), home)
        env["ZCODE_MODEL_TELEMETRY_ENABLED"] = "false"
        if self.table:
            env["ZCODE_BUILTIN_PROVIDER_CONFIG_FILE"] = self.table
            env["ZCODE_PERSONAL_PROVIDER_CONFIG_FILE"] = f"{home}/{CURRENT_CONFIG}"
        return env

    async def version(self, sandbox: ne.Sandbox, env: Mapping[str, str]) -> str | None:
        limit = timing.scaled(timing.VERSION)
        said = await sandbox.run(*self.argv, "--version", env=env, timeout=limit)
        found = re.search(_VERSION, said.stdout)
        return found[0] if found and said.exit_code == 0 else None


async def find_cli(sandbox: ne.Sandbox, executable: str | None, search_path: str | None) -> Cli:
    name, env = executable or "zcode", {"PATH": search_path} if search_path else {}
    found = await sandbox.run("sh", "-c", _LOOK, "sh", name, env=env, check=True)
    path, modified, table, *lines = found.stdout.split("\n")
    pairs = (line.partition("=") for line in lines if line)
    return Cli(
        path=path or name,
        stamp=modified and f"{name} {modified}",
        table=table,
        sandbox_env={key: value for key, _, value in pairs if key not in _EVERY_SANDBOXES},
    )


def host_version(
    executable: str | None, path_prepend: Sequence[str], env: Mapping[str, str]
) -> dict[str, str]:
    """The version of the CLI that `find_cli` would find on this machine, by name."""
    name, path = "zcode", executable or "zcode"
    folders = os.pathsep.join(filter(os.path.isabs, [*path_prepend, *os.get_exec_path()]))
    if not os.path.isabs(path):
        if "/" in path or path.endswith(".cjs"):
            return {}
        path = shutil.which(path, path=folders) or ""
        # An attempt may find and record another in its workdir, which must not pass for a change.
        if not all(map(os.path.isabs, path_prepend)):
            name = "zcode on PATH"
    if not os.path.isfile(path):
        return {}
    plain = {key: value for key, value in env.items() if not any(secret_values({key: value}))}
    plain |= {"PATH": folders, "ZCODE_MODEL_TELEMETRY_ENABLED": "false"}
    argv = Cli(path=path, stamp="", table="", sandbox_env={}).argv
    version = version_on_host(argv, _VERSION, plain)
    return {name: version} if version else {}
