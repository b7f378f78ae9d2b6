"""How a repository's tests are run: the command, the sandbox and its set-up."""

import contextlib
import functools
import hashlib
import json
import re
import uuid
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import attrs
import trio

import niceeval_core as ne
from niceeval_coding.messages import _, mistake
from niceeval_core.extend import (
    ChecksSpecs,
    PreparesImages,
    SandboxProvider,
    SandboxSpec,
    supports,
)

_LABEL = "niceeval.mine"
_LIFETIME_SECONDS = 3 * 3600.0
_CLEANUP_SECONDS = 30.0
_PIP_ON_PATH = re.compile(r"(^|[;&|(\n])\s*(pip3?|python[\d.]* -m pip) install\b")


@attrs.frozen(kw_only=True)
class Recipe:
    """All that a mined task's soundness depends on. Paths are from the project's root."""

    repo: str
    test: str
    setup: str | None
    sandbox: str
    image: str | None
    dockerfile: str | None
    test_timeout: float

    def __attrs_post_init__(self) -> None:
        if not self.test.strip():
            raise mistake("--test", _("the test command is empty"), _('write it as in "pytest"'))
        setup = self.setup or ""
        if self.sandbox == "local" and _PIP_ON_PATH.search(setup) and "activate" not in setup:
            cause = _(
                "on the `local` sandbox this would install into your own Python, and each task"
                " would test another's code"
            )
            fix = _(
                'use --image, or --setup "python3 -m venv .venv && .venv/bin/pip install ..." with'
                " --test .venv/bin/pytest"
            )
            raise mistake("--setup", cause, fix)

    @property
    def digest(self) -> str:
        """Of what is written into each task, and must be the same for all of one folder."""
        return _digest([self.test, self.setup, self.sandbox, self.image, self.dockerfile])

    @functools.cached_property
    def conditions(self) -> str:
        """A digest that also has what may turn a rejection into a task."""
        built = self.dockerfile and Path(self.dockerfile).read_bytes().hex()
        return _digest([self.digest, self.test_timeout, built])


def _digest(parts: list[object]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


@attrs.frozen
class Sandboxes:
    """Makes the sandboxes of one run of `mine`. They are labelled with its `owner`."""

    _provider: SandboxProvider
    _spec: SandboxSpec
    _owner: str

    @classmethod
    async def start(cls, recipe: Recipe, owner: str, say: Callable[[str], None]) -> "Sandboxes":
        """Get the image ready, and destroy what a killed run of this owner left."""
        layer = ne.get_sandbox(recipe.sandbox, image=recipe.image, dockerfile=recipe.dockerfile)
        provider, spec = layer.provider, SandboxSpec(image=layer.image, dockerfile=layer.dockerfile)
        assert provider is not None
        if supports(provider, ChecksSpecs):
            provider.check_spec(spec)
        if supports(provider, PreparesImages):
            spec = await provider.prepare(spec, say)
        for leftover in await provider.list({_LABEL: owner}):
            await provider.destroy(leftover.name)
        return cls(provider, attrs.evolve(spec, lifetime_seconds=_LIFETIME_SECONDS), owner)

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[ne.Sandbox]:
        name = f"niceeval-{uuid.uuid4().hex[:20]}"
        try:
            yield ne.Sandbox(await self._provider.create(name, self._spec, {_LABEL: self._owner}))
        finally:
            with trio.move_on_after(_CLEANUP_SECONDS, shield=True):
                await self._provider.destroy(name)
