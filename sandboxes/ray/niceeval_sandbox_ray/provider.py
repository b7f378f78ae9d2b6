"""The provider: which node a sandbox goes to, and how any process finds it again."""

import contextlib
import io
import os
import pickle
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs
import trio

import niceeval_core as ne
from niceeval_core.extend import (
    ChecksSpecs,
    Diagnostic,
    HasInputs,
    HasSecrets,
    SandboxInfo,
    SandboxLostError,
    SandboxProvider,
    SandboxSpec,
    context_files,
    supports,
    untimed,
)
from niceeval_sandbox_ray import cluster
from niceeval_sandbox_ray.cluster import Call, Node, NodeLostError, TransientError
from niceeval_sandbox_ray.sandbox import RaySandbox

_NODE_LABEL = "niceeval.ray-node"
_MOST_CONTEXT_MB = 512
# Ray takes about 15 s to declare a silent node dead.
_SILENCE_SECONDS = 60


@attrs.define
class _Placement:
    """How far a `create` of this process has come."""

    is_reserved: bool = False
    node_id: str | None = None
    creation: Call | None = None
    id: str | None = None


class RayProvider:
    """Places the sandboxes of `inner` on an existing cluster. It never starts one."""

    def __init__(
        self, *, inner: str | ne.Layer | SandboxProvider | None = None, address: str | None = None
    ) -> None:
        self._inner_name, self._inner = _inner_provider(inner)
        self._recipe = _recipe(self._inner_name, self._inner, inner)
        self._address = None if address is None else _checked(address, "`address`")
        self._placements: dict[str, _Placement] = {}

    def identity(self) -> Any:
        return {"inner": self._inner_name, "settings": self._inner.identity()}

    def secrets(self) -> Iterable[str]:
        return self._inner.secrets() if supports(self._inner, HasSecrets) else ()

    def check_spec(self, spec: SandboxSpec) -> None:
        if spec.cpus is not None and spec.cpus < 0.0001:
            raise _mistake(f"Ray cannot reserve cpus={spec.cpus}", "ask for at least 0.0001")
        if supports(self._inner, HasInputs) and (files := list(self._inner.inputs)):
            raise _mistake(
                f"the settings of `inner` name files that Ray nodes lack: {', '.join(files)}",
                "leave out `compose=` and the like, and use `image=` or `dockerfile=`",
            )
        if supports(self._inner, ChecksSpecs):
            self._inner.check_spec(self._for_inner(spec))

    def _for_inner(self, spec: SandboxSpec) -> SandboxSpec:
        """A size is only a reservation where the inner provider refuses even an ordinary one."""
        if not supports(self._inner, ChecksSpecs):
            return spec
        sizeless = attrs.evolve(spec, cpus=None, memory_mb=None)
        ordinary: dict[str, Any] = {"cpus": 1, "memory_mb": 1024}
        unset: Any = None
        for key, size in ordinary.items():
            try:
                self._inner.check_spec(attrs.evolve(sizeless, **{key: size}))
            except ne.ConfigError:
                spec = attrs.evolve(spec, **{key: unset})
        return spec

    async def preflight(self, ctx: object) -> None:
        await self._join()

    async def examine(self) -> Iterable[Diagnostic]:
        try:
            answers = await self._on_every_node(lambda node: node.call("examine"))
        except (ne.ExperimentFatalError, ne.ConfigError) as error:
            return [Diagnostic(code="ray-cluster", message=str(error), level="error")]
        found = []
        for id, facts in (await cluster.live_nodes()).items():
            name = f"Ray node {id[:8]} at {facts['NodeManagerAddress']}"
            size = cluster.describe(facts["Resources"])
            found.append(Diagnostic(code="ray-node", message=f"{name}: {size}", level="info"))
            remarks = answers.get(id, ())
            found += [attrs.evolve(it, message=f"{name}: {it.message}") for it in remarks]
        return found

    async def prepare(self, spec: SandboxSpec, progress: Callable[[str], None]) -> SandboxSpec:
        """Each node names its copy of the image in its own way, so `spec` stays as it is."""

        async def prepare_on(node: Node) -> None:
            await _prepare(node, self._for_inner(spec))
            progress(f"the image is ready on Ray node {node.id[:8]}")

        if spec.image or spec.dockerfile:
            await self._on_every_node(prepare_on)
        return spec

    async def create(self, name: str, spec: SandboxSpec, labels: Mapping[str, str]) -> RaySandbox:
        placement = self._placements[name] = _Placement()
        self.check_spec(spec)
        await self._join()
        placement.is_reserved = True
        with untimed():
            node_id = await cluster.reserve(name, spec.cpus or 1, spec.memory_mb)
        spec, labels = self._for_inner(spec), {**labels, _NODE_LABEL: node_id}
        try:
            node = await cluster.node(node_id, self._recipe)
            # A node that has joined since `prepare` builds the image now.
            with untimed():
                image = await _prepare(node, spec)
            placement.node_id = node_id
            placement.creation = Call(node, "create", name, spec, labels, image)
            sandbox = RaySandbox(node, *await placement.creation.result_or_cancel())
        except NodeLostError as error:
            raise TransientError(str(error)) from error
        placement.id = sandbox.id
        return sandbox

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        answers = await self._on_every_node(lambda node: node.call("find", dict(labels)))
        found: dict[str, SandboxInfo] = {}
        for node_id, infos in answers.items():
            for info in infos:
                others = dict(info.labels)
                home = others.pop(_NODE_LABEL, None)
                # Nodes that share a machine see the same sandboxes, and a restarted node has a
                # new id. So any node may answer for a sandbox, but its own goes first.
                if home == node_id or (home and info.name not in found):
                    found[info.name] = attrs.evolve(info, id=f"{node_id}:{info.id}", labels=others)
        return [*found.values()]

    async def attach(self, id: str) -> RaySandbox:
        node, inner_id = await self._locate(id)
        return RaySandbox(node, *await node.call("attach", inner_id))

    async def destroy(self, name: str) -> None:
        placement = self._placements.pop(name, None)
        if placement and not placement.is_reserved:
            return
        await self._join()
        try:
            if placement is None:
                homes = [it.id.partition(":")[0] for it in await self.list({}) if it.name == name]
                # One that is half made may be in no list.
                node_ids = homes or await cluster.workers()
            else:
                node_ids = [placement.node_id] if placement.node_id else []
                if placement.creation:
                    await placement.creation.ended.wait()
            for node_id in node_ids:
                await self._unless_dead(node_id, lambda node: node.call("destroy", name))
        finally:
            with trio.move_on_after(_SILENCE_SECONDS, shield=True):
                await cluster.release(name)

    async def suspend(self, id: str) -> str:
        """The room is freed even if the inner provider cannot suspend, or a run would starve."""
        node, inner_id = await self._locate(id)
        new_id = f"{node.id}:{await node.call('switch', 'suspend', inner_id)}"
        for name in [name for name, it in self._placements.items() if it.id == id]:
            await cluster.release(name)
        return new_id

    async def resume(self, id: str) -> str:
        node, inner_id = await self._locate(id)
        return f"{node.id}:{await node.call('switch', 'resume', inner_id)}"

    async def _join(self) -> None:
        address = self._address
        if address in (None, "auto"):
            address = _checked(os.environ.get("RAY_ADDRESS") or "auto", "RAY_ADDRESS")
        await cluster.join(str(address))

    async def _locate(self, id: str) -> tuple[Node, str]:
        await self._join()
        node_id, _, inner_id = id.partition(":")
        if node_id not in await cluster.live_nodes():
            raise SandboxLostError(f"no live Ray node holds the sandbox {id}")
        return await cluster.node(node_id, self._recipe), inner_id

    async def _on_every_node(self, work: Callable[[Node], Awaitable[Any]]) -> dict[str, Any]:
        await self._join()
        answers: dict[str, Any] = {}
        errors: list[Exception] = []

        async def ask(node_id: str) -> None:
            try:
                if (answer := await self._unless_dead(node_id, work)) is not None:
                    answers[node_id] = answer
            except Exception as error:
                errors.append(error)
                nursery.cancel_scope.cancel()

        node_ids = await cluster.workers()
        async with trio.open_nursery() as nursery:
            for node_id in node_ids:
                nursery.start_soon(ask, node_id)
        if errors:
            raise errors[0]
        return dict(sorted(answers.items()))

    async def _unless_dead(self, node_id: str, work: Callable[[Node], Awaitable[Any]]) -> Any:
        """Repeat harmless work until the node answers or Ray declares it dead."""
        give_up = trio.current_time() + _SILENCE_SECONDS
        while node_id in await cluster.live_nodes():
            if trio.current_time() > give_up:
                raise TransientError(f"the Ray node {node_id[:8]} does not answer")
            with contextlib.suppress(NodeLostError):
                return await work(await cluster.node(node_id, self._recipe))
            await trio.sleep(0.5)
        return None


async def _prepare(node: Node, spec: SandboxSpec) -> str:
    """Have the image on the node, and return the key that it is known by there."""
    if not (spec.image or spec.dockerfile):
        return ""
    key = spec.image or await trio.to_thread.run_sync(_stamp, spec)
    if not await node.call("has_image", key):
        archive = await trio.to_thread.run_sync(_pack, spec) if spec.dockerfile else None
        # Not cancelled with this attempt: others may be waiting for the same build.
        await Call(node, "prepare", key, spec, archive).result()
    return key


def _stamp(spec: SandboxSpec) -> str:
    """Changes when the context does, since a process may serve several invocations."""
    import hashlib

    assert spec.dockerfile
    paths = [spec.dockerfile, *map(str, context_files(spec.dockerfile, spec.context).values())]
    facts = [(os.path.abspath(path), os.lstat(path).st_ctime_ns) for path in paths]
    return hashlib.sha256(ascii((spec.context, facts)).encode()).hexdigest()


def _pack(spec: SandboxSpec) -> bytes:
    import tarfile

    assert spec.dockerfile
    files = context_files(spec.dockerfile, spec.context)
    if sum(path.lstat().st_size for path in files.values()) > _MOST_CONTEXT_MB * cluster.MEGABYTE:
        raise ne.ConfigError(
            where=spec.dockerfile,
            cause=f"the build context is over {_MOST_CONTEXT_MB} MB, too much to send to Ray nodes",
            fix="leave files out with .dockerignore, or push the image and name it with `image=`",
        )
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(os.path.realpath(spec.dockerfile), "Dockerfile")
        for name, path in files.items():
            tar.add(path, f"context/{name}", recursive=False)
    return archive.getvalue()


def _inner_provider(inner: object) -> tuple[str, Any]:
    provider = inner.provider if isinstance(inner, ne.Layer) else inner
    if inner == "ray" or isinstance(provider, RayProvider):
        raise _mistake("`inner` cannot be ray itself", 'name a provider such as "docker"')
    layer = ne.get_sandbox(inner) if isinstance(inner, str) else inner
    if supports(inner, SandboxProvider) and not isinstance(inner, type):
        return type(inner).__name__, inner
    if not isinstance(layer, ne.Layer) or layer.provider is None:
        raise _mistake(
            "the ray sandbox needs `inner`, the provider that makes sandboxes on each node",
            'give a name, as in inner="docker", or inner=ne.get_sandbox("docker", ...)',
        )
    given = attrs.asdict(layer, recurse=False)
    misplaced = [
        f"{key}="
        for key in attrs.fields_dict(SandboxSpec)
        if given.get(key) is not None and given[key] != {}
    ]
    misplaced += dict.fromkeys(f".{step.stage}()" for step in layer.steps)
    if misplaced:
        raise _mistake(
            f"`inner` takes only a provider's own settings, not {', '.join(misplaced)}",
            "move that to the ray sandbox, as in "
            'ne.get_sandbox("ray", inner="docker", image=...).setup(...)',
        )
    return layer.provider_name or type(layer.provider).__name__, layer.provider


def _recipe(name: str, provider: object, given: object) -> bytes:
    """What a node makes its own provider from: a name with settings, or else a copy."""
    settings: Mapping[str, Any] | None = {} if isinstance(given, str) else None
    if isinstance(given, ne.Layer):
        settings = given.provider_settings
    try:
        return pickle.dumps(provider if settings is None else (name, dict(settings)))
    except Exception as error:
        raise _mistake(
            f"the inner provider {name} cannot be sent to Ray nodes: {error}",
            "give it by name or as ne.get_sandbox(...), with settings that can be pickled",
        ) from error


def _checked(address: object, setting: str) -> str:
    # To Ray, "local" means starting a cluster, and ray:// is a proxy with other guarantees.
    found = (
        re.fullmatch(r"auto|[^\s/@]+:([0-9]{1,5})", address) if isinstance(address, str) else None
    )
    if not found or int(found[1] or 0) > 65535:
        raise _mistake(
            f"{setting} of the ray sandbox cannot be {address!r}",
            'give the HOST:PORT of a running head node, or "auto" for the cluster of this machine',
        )
    return found[0]


def _mistake(cause: str, fix: str) -> ne.ConfigError:
    return ne.ConfigError(where="", cause=cause, fix=fix)
