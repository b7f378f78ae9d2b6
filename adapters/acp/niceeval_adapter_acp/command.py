"""Any program that speaks ACP, given as a command."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, ClassVar

import attrs

import niceeval_core as ne
from niceeval_adapter_acp.agent import AcpAgent, Launch, signature_of
from niceeval_adapter_acp.apis import APIS
from niceeval_adapter_acp.program import Program
from niceeval_core.extend import CliAgent, CliHome

# Not after "$", where it is a shell's own variable.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(url|key|model|effort|home)\}")
_SETTING_OF = {"model": "model", "effort": "reasoning_effort"}


class AcpCommand(AcpAgent):
    """Runs `command` in the sandbox, and speaks ACP to it.

    `api` chooses the variables that carry the URL, key and model. For an agent that reads others,
    `{url}`, `{key}`, `{model}`, `{effort}` and `{home}` are filled in, in `command` and `env`.
    """

    name = program = "acp"
    title = "the ACP agent"
    unsupported: ClassVar[Mapping[str, str]] = {"executable": "put its path first in command="}

    def __init__(
        self,
        *,
        command: Sequence[str | os.PathLike[str]] = (),
        api: str | None = None,
        skills_folder: str = AcpAgent.skills_folder,
        instruction_files: Sequence[str] = AcpAgent.instruction_files,
        **settings: Any,
    ) -> None:
        _check(command, api, skills_folder, instruction_files)
        # Behind a gateway a key is good for nothing else, so it may be offered under every name.
        may_be_any = api is None and settings.get("base_url") and settings.get("gateway", True)
        self._apis = list(APIS) if may_be_any else [api or "openai"]
        apis = [APIS[name] for name in self._apis]
        first = apis[0]
        # Other agents declare these on their class. Here each instance has its own.
        vars(self).update(
            key_variable=first.key_variable,
            url_variable=first.url_variable,
            default_url=first.default_url,
            skills_folder=skills_folder,
            instruction_files=tuple(instruction_files),
            reserved_env={each.key_variable: "use api_key=" for each in apis}
            | {each.url_variable: "use base_url=" for each in apis}
            | {each.model_variable: "set the experiment's model=" for each in apis},
            # With no `api`, it may call no model at all, and a server of one's own may ask no key.
            needs_key=False,
        )
        self._names_an_api = api is not None
        super().__init__(**settings)
        self._command = ne.CommandAgent(command, inputs=self.settings.inputs)

    __signature__ = signature_of(__init__, AcpAgent.__init__, CliAgent.__init__)

    def identity(self) -> dict[str, Any]:
        command: Any = self._command.identity()
        return super().identity() | {
            "command": command["argv"],
            "apis": self._apis,
            "skills_folder": self.skills_folder,
            "instruction_files": list(self.instruction_files),
        }

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*super().inputs, *self._command.inputs)))

    def secrets(self) -> list[str]:
        return [*super().secrets(), *self._command.secrets()]

    def programs_on_host(self) -> Mapping[str, str]:
        folders = [folder for folder in self.settings.path_prepend if os.path.isabs(folder)]
        path = os.pathsep.join([*folders, *os.get_exec_path()])
        return ne.CommandAgent(self._command.argv, env={"PATH": path}).programs_on_host()

    async def preflight(self, ctx: ne.Context) -> None:
        await super().preflight(ctx)
        if self._names_an_api and not (self.settings.api_key or self.settings.base_url):
            raise ne.ExperimentFatalError(
                f"{self.title} has no API key. Set {self.key_variable} in the environment or in "
                "the project's .env, or pass api_key="
            )
        given = {"model": ctx.model, "reasoning_effort": ctx.reasoning_effort}
        for word, setting in _SETTING_OF.items():
            if word in self._placeholders() and not given[setting]:
                raise ne.ExperimentFatalError(
                    f"command= or env= holds {{{word}}}. Set the experiment's {setting}="
                )

    def variables(self, launch: Launch) -> Mapping[str, str]:
        variables: dict[str, str] = {}
        for name in self._apis:
            variables |= APIS[name].variables(url=launch.url, key=launch.key, model=launch.model)
        return variables

    async def locate(self, home: CliHome, ctx: ne.Context) -> str:
        """Nothing is installed, and `post_setup` may yet bring the program."""
        return ""

    async def _prepare(self, home: CliHome, launch: Launch) -> Program:
        def filled(text: str) -> str:
            return _PLACEHOLDER.sub(lambda found: str(getattr(launch, found[1])), text)

        home.env |= {name: filled(value) for name, value in self.settings.env.items()}
        carried = {_SETTING_OF.get(word) for word in self._placeholders()}
        program = await super()._prepare(home, launch)
        return attrs.evolve(
            program,
            argv=[filled(word) for word in await self._command.argv_in(home.sandbox)],
            choices={name: it for name, it in program.choices.items() if name not in carried},
            version=self.version,
        )

    def _placeholders(self) -> set[str]:
        texts = (*self._command.argv, *self.settings.env.values())
        return {word for text in texts for word in _PLACEHOLDER.findall(text)}


def _check(command: object, api: object, skills_folder: object, instruction_files: object) -> None:
    words = command if isinstance(command, list | tuple) else ()
    if not (words and words[0] and all(isinstance(word, str | os.PathLike) for word in words)):
        cause, fix = "command must be a list of strings", 'write command=["my-agent", "--acp"]'
    elif api not in (None, *APIS):
        cause, fix = f"{api!r} is not an API that is known", f"use one of: {', '.join(APIS)}"
    elif not _is_relative(skills_folder):
        cause = "skills_folder must be a path inside the agent's home"
        fix = 'write skills_folder=".my-agent/skills"'
    elif not (
        isinstance(instruction_files, list | tuple) and all(map(_is_relative, instruction_files))
    ):
        cause = "instruction_files must be a list of paths inside the workdir"
        fix = 'write instruction_files=["AGENTS.md"]'
    else:
        return
    raise ne.ConfigError(where="", cause=f"acp adapter: {cause}", fix=fix)


def _is_relative(path: object) -> bool:
    parts = PurePosixPath(path).parts if isinstance(path, str) else ()
    return bool(parts) and parts[0] not in ("/", "//", "~") and ".." not in parts
