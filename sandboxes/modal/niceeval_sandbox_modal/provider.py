"""The provider: its settings and checks, and the way from trio to the SDK."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import attrs

import niceeval_core as ne
from niceeval_core.extend import (
    AsyncioLoop,
    Diagnostic,
    SandboxError,
    SandboxInfo,
    SandboxSpec,
    Throttle,
    untimed,
)
from niceeval_sandbox_modal import errors
from niceeval_sandbox_modal.sandbox import ModalSandbox

if TYPE_CHECKING:
    import modal

    from niceeval_sandbox_modal.service import Service

T = TypeVar("T")

_LOOP = AsyncioLoop("niceeval-modal")
_MOST_SECONDS = 86_400
_SECRET_VARIABLES = ("MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET", "MODAL_ACCESS_TOKEN")

# Modal's limit is the workspace's, so every experiment's provider waits in one queue.
_throttle = Throttle()


class ModalProvider:
    """Runs sandboxes on Modal. Without tokens, the SDK finds them in its usual places.

    `registry_login` names the Modal Secret that holds the credentials of a private registry.
    """

    def __init__(
        self,
        *,
        app: str = "niceeval",
        environment: str | None = None,
        token_id: str | None = None,
        token_secret: str | None = None,
        creates_per_second: float = 5.0,
        registry_login: str | None = None,
    ) -> None:
        if not isinstance(app, str) or not re.fullmatch(r"[A-Za-z0-9._-]{1,54}", app):
            raise _refusal(f"app={app!r}", "use at most 54 letters, digits, dots and dashes")
        if (token_id is None) != (token_secret is None):
            raise _refusal("half a token", "give both token_id= and token_secret=, or neither")
        if not isinstance(creates_per_second, int | float) or not creates_per_second > 0:
            raise _refusal(f"creates_per_second={creates_per_second!r}", "give a number above 0")
        if registry_login is not None and not re.fullmatch(r"[\w.-]{1,64}", str(registry_login)):
            # Not shown, as it may be the credentials themselves.
            raise _refusal("this registry_login=", "give the name of a Modal Secret")
        self._app = app
        self._registry_login = registry_login
        self._environment = environment
        self._token = None if token_id is None or token_secret is None else (token_id, token_secret)
        self._spacing_seconds = 1 / creates_per_second
        self._connecting = asyncio.Lock()
        self._client: modal.Client | None = None
        self._service: Service | None = None
        self._envs: dict[str, Mapping[str, str]] = {}

    def identity(self) -> dict[str, str]:
        return {}

    def secrets(self) -> Iterable[str]:
        return [*(self._token or ()), *filter(None, map(os.environ.get, _SECRET_VARIABLES))]

    def check_spec(self, spec: SandboxSpec) -> None:
        if (spec.lifetime_seconds or 0) > _MOST_SECONDS:
            raise _refusal(
                f"a lifetime of {spec.lifetime_seconds:.0f} s",
                "Modal ends a sandbox after 24 hours: lower timeout=",
            )
        if spec.image is not None and not re.fullmatch(r"\S+", spec.image):
            raise _refusal(f"image={spec.image!r}", "give a name such as python:3.13-slim")
        if spec.workdir is not None and not spec.workdir.startswith("/"):
            raise _refusal(f"workdir={spec.workdir!r}", "give an absolute path")

    async def preflight(self, ctx: object) -> None:
        async def greet() -> None:
            async with self._connecting:
                client = await self._connect()
            await client.hello.aio()  # type: ignore[no-untyped-call]

        await _call(greet)

    async def examine(self) -> Iterable[Diagnostic]:
        try:
            await self.preflight(None)
        except ne.ExperimentFatalError as error:
            return [Diagnostic(code="modal-token", message=str(error), level="error")]
        except SandboxError as error:
            message = f"{error}\n  fix: check that this machine can reach Modal"
            return [Diagnostic(code="modal-unreachable", message=message, level="error")]
        return [Diagnostic(code="modal-token", message="Modal accepts the token", level="info")]

    async def prepare(self, spec: SandboxSpec, progress: Callable[[str], None]) -> SandboxSpec:
        progress(f"Modal is preparing {spec.dockerfile or spec.image or 'the default image'}")
        image = await self._ask(lambda service: service.image(spec))
        return attrs.evolve(spec, image=image, dockerfile=None, context=None)

    async def create(self, name: str, spec: SandboxSpec, labels: Mapping[str, str]) -> ModalSandbox:
        async def launch(service: "Service") -> ModalSandbox:
            from niceeval_sandbox_modal.service import Record

            handle = await service.launch(Record.of(name, spec, labels), image)
            return await self._open(handle, name, spec.workdir, spec.user)

        self.check_spec(spec)
        self._envs[name] = spec.env
        with untimed():
            image = spec.snapshot or await self._ask(lambda service: service.image(spec))
            await _LOOP.call(_throttle.wait, self._spacing_seconds)
        return await self._ask(launch)

    async def attach(self, id: str) -> ModalSandbox:
        async def find(service: "Service") -> ModalSandbox:
            record = await service.record(id)
            if record.is_suspended:
                raise SandboxError(f"the Modal sandbox {id} is suspended: resume it first")
            return await self._open(await service.handle(id), id, record.workdir, record.user)

        return await self._ask(find)

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        return await self._ask(lambda service: service.labelled(labels))

    async def destroy(self, name: str) -> None:
        self._envs.pop(name, None)
        await self._ask(lambda service: service.destroy(name))

    async def suspend(self, id: str) -> str:
        await self._ask(lambda service: service.suspend(id))
        return id

    async def resume(self, id: str) -> str:
        await _LOOP.call(_throttle.wait, self._spacing_seconds)
        await self._ask(lambda service: service.resume(id))
        return id

    async def snapshot(self, id: str, key: str) -> str:
        return await self._ask(lambda service: service.snapshot(id, key))

    async def find_snapshot(self, key: str) -> str | None:
        return await self._ask(lambda service: service.find_snapshot(key))

    async def _open(
        self, handle: "modal.Sandbox", name: str, workdir: str | None, user: str | None
    ) -> ModalSandbox:
        sandbox = ModalSandbox(_LOOP, handle, name=name, user=user, env=self._envs.get(name, {}))
        await sandbox.settle(workdir)
        return sandbox

    async def _ask(self, work: Callable[["Service"], Awaitable[T]]) -> T:
        async def connected() -> T:
            # The SDK takes a second to import, which this thread can spare and trio's cannot.
            import modal

            from niceeval_sandbox_modal.service import Service

            async with self._connecting:
                if self._service is None:
                    client, place = await self._connect(), self._environment
                    app = await modal.App.lookup.aio(
                        self._app, client=client, environment_name=place, create_if_missing=True
                    )
                    self._service = Service(client, app, place, self._registry_login)
            return await work(self._service)

        return await _call(connected)

    async def _connect(self) -> "modal.Client":
        from modal import Client

        if self._client is None:
            self._client = await (
                Client.from_credentials.aio(*self._token) if self._token else Client.from_env.aio()
            )
        return self._client


async def _call(function: Callable[[], Awaitable[T]]) -> T:
    try:
        return await _LOOP.call(function)
    except Exception as error:
        translated = errors.translate(error)
        if translated is error:
            raise
        raise translated from error


def _refusal(what: str, fix: str) -> ne.ConfigError:
    return ne.ConfigError(where="", cause=f"the modal sandbox cannot take {what}", fix=fix)
