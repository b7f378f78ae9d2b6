"""Everything that touches Ray's SDK: joining a cluster, reserving room and calling its nodes."""

import contextlib
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import trio

import niceeval_core as ne
from niceeval_core.extend import SandboxError, SandboxLostError

T = TypeVar("T")
MEGABYTE = 2**20
_JOIN_SECONDS = 60
_PROBE_SECONDS = 10
_RECHECK_SECONDS = 2
# Each open process keeps three or four calls waiting.
_MOST_CALLS = 20_000

# Ray gives a process one connection, so these are shared by all of its providers.
_joining = threading.Lock()
_joined: set[str] = set()
_nodes: dict[tuple[str, bytes], "Node"] = {}


class TransientError(SandboxError):
    failure_class = ne.FailureClass(retryable=True, reason="ray-unavailable")


class NodeLostError(SandboxLostError):
    """The node, or our actor on it, does not answer."""


async def join(address: str) -> None:
    if address in _joined and sys.modules["ray"].is_initialized():
        return
    try:
        with trio.fail_after(_JOIN_SECONDS):
            await trio.to_thread.run_sync(_join, address, abandon_on_cancel=True)
    except Exception as error:
        raise ne.ExperimentFatalError(
            f"cannot join a Ray cluster at {address!r}: {str(error) or 'it does not answer'}\n"
            "  fix: run niceeval on a node of a running cluster, and give the head's HOST:PORT "
            "as `address=` or RAY_ADDRESS"
        ) from error


def _join(address: str) -> None:
    if address != "auto":
        # Ray itself would try a closed port for many minutes.
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), _PROBE_SECONDS).close()
    # Under `uv run`, Ray would upload the whole project, with its .env and hidden tests.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    # Ray's handler would take SIGTERM from niceeval, which cleans up on it.
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")
    with _joining:
        import ray

        if not ray.is_initialized():
            _joined.clear()
            _nodes.clear()
            ray.init(
                address, namespace="niceeval", logging_level=logging.ERROR, log_to_driver=False
            )
        elif address not in ("auto", *_joined, current := ray.get_runtime_context().gcs_address):
            raise ConnectionError(f"this process has joined {current}, and can join only one")
        _joined.add(address)


def _sdk() -> Any:
    ray = sys.modules["ray"]
    # With no connection, almost any call would make Ray start a cluster of its own.
    if not ray.is_initialized():
        raise SandboxLostError("this process has left the Ray cluster")
    return ray


async def _ask(question: Callable[[Any], T]) -> T:
    """Make a blocking call to the head node."""
    ray = _sdk()
    try:
        return await trio.to_thread.run_sync(question, ray, abandon_on_cancel=True)
    except (ray.exceptions.RayError, OSError) as error:
        raise TransientError(f"the Ray cluster did not answer: {error}") from error


async def live_nodes() -> dict[str, Any]:
    return {it["NodeID"]: it for it in await _ask(lambda ray: ray.nodes()) if it["Alive"]}


async def workers() -> list[str]:
    """A node with no cpus, as a head often is, gets no sandbox and may have no engine."""
    return [id for id, facts in (await live_nodes()).items() if facts["Resources"].get("CPU")]


async def reserve(name: str, cpus: float, memory_mb: int | None) -> str:
    """Wait for room, and return its node. Ray frees it on `release`, or when this process ends."""
    wanted = {"CPU": cpus} | ({"memory": memory_mb * MEGABYTE} if memory_mb else {})
    await _check_fits(wanted)
    # Shielded, so that `release` cannot come before the group exists.
    with trio.CancelScope(shield=True):
        group = await _ask(lambda ray: ray.util.placement_group([wanted], "SPREAD", name=name))
    ready = _event_of(await _ask(lambda ray: group.ready().future()))
    while True:
        with trio.move_on_after(_RECHECK_SECONDS):
            await ready.wait()
        table = await _ask(lambda ray: ray.util.placement_group_table(group))
        if table["state"] == "CREATED":
            return str(table["bundles_to_node_id"][0])
        if ready.is_set():
            raise TransientError(f"Ray took back the room reserved for {name}")
        await _check_fits(wanted)


async def _check_fits(wanted: dict[str, float]) -> None:
    sizes = [node["Resources"] for node in (await live_nodes()).values()]
    if not any(all(size.get(key, 0) >= need for key, need in wanted.items()) for size in sizes):
        raise ne.EvalFatalError(
            f"no node of the Ray cluster can ever hold a sandbox with {describe(wanted)}; "
            f"its nodes have {'; '.join(sorted({describe(size) for size in sizes}))}\n"
            "  fix: lower `cpus` or `memory_mb`, or add a larger node"
        )


def describe(resources: dict[str, float]) -> str:
    memory = f", memory_mb={resources['memory'] // MEGABYTE:.0f}" if "memory" in resources else ""
    return f"cpus={resources.get('CPU', 0):g}{memory}"


async def release(name: str) -> None:
    def remove(ray: Any) -> None:
        with contextlib.suppress(ValueError):  # There is no such group.
            ray.util.remove_placement_group(ray.util.get_placement_group(name))

    await _ask(remove)


async def node(id: str, recipe: bytes) -> "Node":
    """This process's actor on a node for one inner provider. It starts on first use."""

    def start(ray: Any) -> Node:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        from niceeval_sandbox_ray.host import Host

        with _joining:
            if (id, recipe) not in _nodes or _nodes[id, recipe].is_dead:
                pinned = NodeAffinitySchedulingStrategy(id, soft=False)
                options = {"max_concurrency": _MOST_CALLS, "scheduling_strategy": pinned}
                _nodes[id, recipe] = Node(
                    id, ray.remote(num_cpus=0, **options)(Host).remote(recipe)
                )
            return _nodes[id, recipe]

    known = _nodes.get((id, recipe))
    return known if known and not known.is_dead else await _ask(start)


class Node:
    def __init__(self, id: str, actor: Any) -> None:
        self.id = id
        self.actor = actor
        self.is_dead = False

    async def call(self, operation: str, *args: Any) -> Any:
        return await Call(self, operation, *args).result_or_cancel()


class Call:
    """An operation on a node. It is sent once, because a lost one may have run."""

    def __init__(self, node: Node, operation: str, *args: Any) -> None:
        self._errors = _sdk().exceptions
        self._node = node
        self._ticket = os.urandom(8).hex()
        self._future = node.actor.call.remote(self._ticket, operation, *args).future()
        self.ended = _event_of(self._future)

    async def result(self) -> Any:
        """Cancelling this leaves the operation running, and it can be awaited again."""
        await self.ended.wait()
        errors, node = self._errors, self._node
        try:
            value, make_error = self._future.result()
        except errors.RayError as error:
            if isinstance(error, errors.RayTaskError) or getattr(error, "actor_init_failed", False):
                raise ne.ExperimentFatalError(
                    f"the Ray node {node.id[:8]} cannot host sandboxes: {error}\n  fix: install "
                    "the same versions of niceeval-core and niceeval-sandbox-ray on every node"
                ) from error
            if isinstance(error, errors.ActorDiedError | errors.ActorUnschedulableError):
                node.is_dead = True
            reason = str(error).partition("\n")[0]
            raise NodeLostError(f"the Ray node {node.id[:8]} is lost: {reason}") from error
        if make_error:
            raise make_error()
        return value

    async def result_or_cancel(self) -> Any:
        try:
            return await self.result()
        finally:
            self.cancel()

    def cancel(self) -> None:
        if not self._future.done() and sys.modules["ray"].is_initialized():
            self._node.actor.cancel.remote(self._ticket)


def _event_of(future: Future[Any]) -> trio.Event:
    event, token = trio.Event(), trio.lowlevel.current_trio_token()

    def wake(_future: object) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            token.run_sync_soon(event.set)

    future.add_done_callback(wake)
    return event
