"""Waiting for a Compose project in which a service has exited, where Compose itself gives up."""

from collections.abc import Mapping
from operator import methodcaller
from typing import Any

import trio

from niceeval_core.extend import Diagnostic, SandboxError
from niceeval_sandbox_docker.engine import Engine
from niceeval_sandbox_docker.sandbox import PROJECT, SERVICE

_POLL_SECONDS = 0.2


async def wait_for_services(
    engine: Engine, project: str, services: Mapping[str, Any], main: str
) -> list[Diagnostic]:
    """Return once each service is ready or has done its job, with a warning for each doubt.

    `services` are their settings, by name.
    """
    filters = {"label": [f"{PROJECT}={project}"]}
    members = await engine.call(lambda api: api.containers(all=True, filters=filters))
    while True:
        is_ready, finished = True, set()
        for member in members:
            name = member["Labels"][SERVICE]
            state = (await engine.call(methodcaller("inspect_container", member["Id"])))["State"]
            if fault := _fault(name, state, services, main):
                raise SandboxError(f"the Compose service {name!r} {fault}")
            if state["Status"] == "exited":
                finished.add(name)
            elif state["Status"] != "running" or _health(state) != "healthy":
                is_ready = False
        if is_ready:
            return [_doubt(name) for name in sorted(finished) if not _is_awaited(name, services)]
        await trio.sleep(_POLL_SECONDS)


def _fault(
    name: str, state: Mapping[str, Any], services: Mapping[str, Any], main: str
) -> str | None:
    if state["Status"] == "running":
        return "is unhealthy" if _health(state) == "unhealthy" else None
    if state["Status"] == "restarting":
        return None
    if state["Status"] != "exited":
        return "did not start"
    if state["ExitCode"] or name == main:
        return f"exited ({state['ExitCode']})"
    if _is_a_server(services[name]) and not _is_awaited(name, services):
        return (
            "exited (0), though its ports or health check make it a server\n"
            f"  fix: keep it running, or {_declaration(name)}"
        )
    return None


def _health(state: Mapping[str, Any]) -> str:
    return str((state.get("Health") or {}).get("Status") or "healthy")


def _is_a_server(service: Mapping[str, Any]) -> bool:
    check = service.get("healthcheck") or {}
    is_checked = check and not check.get("disable") and check.get("test") != ["NONE"]
    return bool(is_checked or service.get("ports") or service.get("expose"))


def _is_awaited(name: str, services: Mapping[str, Any]) -> bool:
    needs = ((each.get("depends_on") or {}).get(name, {}) for each in services.values())
    return any(need.get("condition") == "service_completed_successfully" for need in needs)


def _declaration(name: str) -> str:
    return f"give a service `depends_on: {{{name}: {{condition: service_completed_successfully}}}}`"


def _doubt(name: str) -> Diagnostic:
    message = (
        f"the Compose service {name!r} exited (0) and was taken for a one-shot job; "
        f"so that no attempt begins before it is done, {_declaration(name)}"
    )
    return Diagnostic(code="service-exited", message=message)
