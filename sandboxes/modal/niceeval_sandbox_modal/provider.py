"""The provider: its settings and checks. It loads the SDK only when it is first used."""

import os
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import attrs

import niceeval_core as ne
from niceeval_core.extend import AsyncioLoop, RemoteProvider, SandboxSpec
from niceeval_sandbox_modal import errors

if TYPE_CHECKING:
    from niceeval_sandbox_modal.service import Service

_LOOP = AsyncioLoop("niceeval-modal")
_MOST_SECONDS = 86_400
_SECRET_VARIABLES = ("MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET", "MODAL_ACCESS_TOKEN")


class ModalProvider(RemoteProvider["Service"]):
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
        super().__init__(_LOOP, codes=("modal-token", "modal-unreachable"))
        self._app = app
        self._registry_login = registry_login
        self._environment = environment
        self._token = None if token_id is None or token_secret is None else (token_id, token_secret)
        self._spacing_seconds = 1 / creates_per_second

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
        # An outage stops the experiment too.
        await self.ask(lambda service: service.check())

    async def prepare(self, spec: SandboxSpec, progress: Callable[[str], None]) -> SandboxSpec:
        progress(f"Modal is preparing {spec.dockerfile or spec.image or 'the default image'}")
        image = await self.ask(lambda service: service.image(spec))
        return attrs.evolve(spec, image=image, dockerfile=None, context=None)

    async def wait_to_create(self, spec: SandboxSpec) -> SandboxSpec:
        image = spec.snapshot or await self.ask(lambda service: service.image(spec))
        await self.ask(lambda service: service.wait_for_turn())
        return attrs.evolve(spec, image=image)

    async def connect(self) -> "Service":
        from modal import Client

        from niceeval_sandbox_modal.service import Service

        client = await (
            Client.from_credentials.aio(*self._token) if self._token else Client.from_env.aio()
        )
        settings = self._app, self._environment, self._registry_login, self._spacing_seconds
        return Service(_LOOP, client, *settings)

    def translate(self, error: Exception) -> Exception:
        return errors.translate(error)


def _refusal(what: str, fix: str) -> ne.ConfigError:
    return ne.ConfigError(where="", cause=f"the modal sandbox cannot take {what}", fix=fix)
