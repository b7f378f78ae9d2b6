"""What a sandbox's container runs and may use, told to the engine or to Compose."""

from collections.abc import Mapping
from typing import Any

from niceeval_core.extend import SandboxSpec
from niceeval_sandbox_docker.engine import Api
from niceeval_sandbox_docker.platforms import Platform

# It waits on a stdin that stays open, where `sleep` would fall to an agent's `pkill sleep`.
_KEEP_ALIVE = ["/bin/sh", "-c", "while :; do read -r line || sleep 3600; done"]


def runs_its_own_program(
    image: Mapping[str, Any], written: Mapping[str, Any], image_defaults: bool
) -> bool:
    is_written = written.get("command") or written.get("entrypoint")
    return bool(is_written or (image_defaults and image.get("Entrypoint")))


def program_of(
    image: Mapping[str, Any], written: Mapping[str, Any], spec: SandboxSpec, image_defaults: bool
) -> dict[str, Any]:
    """What the container runs, in words that the engine and Compose share."""
    runs_its_own = runs_its_own_program(image, written, image_defaults)
    if image_defaults:
        keys = {} if written.get("command") else {"command": _KEEP_ALIVE, "stdin_open": True}
        return keys | ({"environment": {**spec.env}} if runs_its_own else {})
    if runs_its_own:
        return {}
    keys = {"entrypoint": _KEEP_ALIVE, "stdin_open": True}
    return keys if "healthcheck" in written else keys | {"healthcheck": {"test": ["NONE"]}}


def start_container(
    api: Api,
    id: str,
    spec: SandboxSpec,
    platform: Platform | None,
    labels: Mapping[str, str],
    program: Mapping[str, Any],
) -> None:
    memory = spec.memory_mb and spec.memory_mb * 2**20
    host = api.create_host_config(
        init=True,
        network_mode="none" if spec.network is False else None,
        nano_cpus=spec.cpus and round(spec.cpus * 1e9),
        mem_limit=memory,
        memswap_limit=memory,
    )
    api.create_container(
        spec.image,
        name=id,
        user=spec.user,
        working_dir=spec.workdir,
        labels=labels,
        host_config=host,
        detach=True,
        platform=platform and str(platform),
        use_config_proxy=False,  # a snapshot would keep them, so each command is given them
        **program,
    )
    api.start(id)


def as_service(id: str, spec: SandboxSpec, program: Mapping[str, Any]) -> dict[str, Any]:
    """What `start_container` sets, in the words of a Compose file."""
    memory = spec.memory_mb and f"{spec.memory_mb}m"
    keys: dict[str, Any] = {"container_name": id, "init": True}
    keys |= {"working_dir": spec.workdir}
    keys |= {"user": spec.user, "cpus": spec.cpus, "mem_limit": memory, "memswap_limit": memory}
    return {key: value for key, value in {**keys, **program}.items() if value}
