"""The conformance kit, in both modes, on `local` and in Docker."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import trio

import niceeval_core as ne
from niceeval_core.extend import SandboxSpec
from niceeval_sandbox_docker import DockerProvider
from niceeval_testkit import ADAPTER_CHECKS, Call, ContractError
from support.docker import IMAGE
from support.zcode import MODEL, Cli

# A spawned ZCode takes its prompt as one argument.
LEFT_OUT = {"app-server": (), "spawn": ("a_long_and_awkward",)}
CASES = [
    pytest.param(mode, check, id=f"{mode}-{check.name}")
    for mode, left_out in LEFT_OUT.items()
    for check in ADAPTER_CHECKS
    if not check.name.startswith(left_out)
]


async def keeps(check, executable, mode, **options):
    def make(url, key, skills=()):
        settings = {"executable": executable, "mode": mode, "skills": skills}
        return ne.get_adapter("zcode", base_url=url, api_key=key, **settings)

    def shell(script):
        return Call("Bash", {"command": script})

    own = [".zcode/AGENTS.md", ".zcode/skills/private/SKILL.md"]
    return await check.run(make, shell=shell, model=MODEL, home_files=own, **options)


@pytest.mark.parametrize(("mode", "check"), CASES)
async def test_on_local(cli, mode, check):
    assert await keeps(check, cli.executable, mode)


@pytest.mark.timeout(900)
def test_in_docker(engine, tmp_path, mode):
    """This file runs as a program on the engine's network, where containers reach the model."""
    cli = Cli(tmp_path / "zcode", portable=True)
    cli.plant()
    command = engine.inside(sys.executable, __file__, mode, engine.gateway, str(cli.folder))
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    wanted = [check.name for each, check in (case.values for case in CASES) if each == mode]
    assert done.stdout.splitlines() == [f"{name}: True" for name in wanted], done.stdout


async def check_in_docker(mode, host, folder):
    class WithTheCli(DockerProvider):
        async def create(self, *args):
            made = await super().create(*args)
            await trio.run_process(["docker", "cp", folder, f"{made.id}:/opt/zcode"])
            return made

    for each, check in (case.values for case in CASES):
        if each == mode:
            options = {"provider": WithTheCli(), "spec": SandboxSpec(image=IMAGE), "host": host}
            try:
                print(f"{check.name}: {await keeps(check, '/opt/zcode/zcode', mode, **options)}")
            except ContractError as error:
                print(error)


if __name__ == "__main__":
    trio.run(check_in_docker, *sys.argv[1:])
