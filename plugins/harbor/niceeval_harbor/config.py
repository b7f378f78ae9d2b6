"""task.toml, schema 1.4. Values are as lenient as in Harbor: "30" will do for 30."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from niceeval_harbor.files import read_document
from niceeval_harbor.messages import _, mistake

MAIN = "main"
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}


def _without_dots(path: str) -> str:
    if ".." in PurePosixPath(path).parts:
        raise ValueError(_("a path may not hold `..`"))
    return path


def _folder_name(name: str) -> str:
    if name.strip() in ("", ".", "..") or re.search(r"[/\\\0-\x1f]", name):
        raise ValueError(_("a step's name is that of one folder under steps/"))
    return name


def _not_a_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(_("it must be a number"))
    return value


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_boolean)]
Positive = Annotated[Number, Field(gt=0)]
Seconds = Annotated[Number, Field(ge=0)]
User = Annotated[str, BeforeValidator(lambda user: str(user) if type(user) is int else user)]
Network = Literal["public", "no-network", "allowlist"]


class Policy(NamedTuple):
    """The hosts that a phase may reach, as the gateway takes them."""

    mode: Network
    hosts: tuple[str, ...] = ()


PUBLIC, NO_NETWORK = Policy("public", ("*",)), Policy("no-network")


class Table(pydantic.BaseModel, extra="allow"):
    def unknown_keys(self, prefix: str = "") -> Iterator[str]:
        yield from (prefix + key for key in self.model_extra or ())
        for name in type(self).model_fields:
            value = getattr(self, name)
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, Table):
                    yield from each.unknown_keys(f"{prefix}{name}.")


class Networked(Table):
    network_mode: Network | None = None
    allowed_hosts: list[str] | None = None

    @model_validator(mode="after")
    def _check_hosts(self) -> Self:
        if self.allowed_hosts and self.network_mode != "allowlist":
            raise ValueError(_('allowed_hosts needs network_mode = "allowlist"'))
        return self

    @property
    def policy(self) -> Policy | None:
        if self.network_mode == "allowlist":
            return Policy("allowlist", tuple(self.allowed_hosts or ()))
        return {"public": PUBLIC, "no-network": NO_NETWORK, None: None}[self.network_mode]


class Healthcheck(Table):
    command: str
    interval_sec: Seconds = 5
    timeout_sec: Positive = 30
    start_period_sec: Seconds = 0
    start_interval_sec: Seconds = 5
    retries: int = 3

    @property
    def longest(self) -> float:
        tries = max(self.retries, 1) + 1
        return self.start_period_sec + tries * (self.timeout_sec + self.interval_sec)


class McpServer(Table):
    name: str
    transport: Literal["stdio", "sse", "streamable-http", "http"] = "sse"
    url: str | None = None
    headers: dict[str, str] = {}
    command: str | None = None
    args: list[str] = []

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        if not (self.command if self.transport == "stdio" else self.url):
            raise ValueError(_("the transport stdio needs a command, and any other a url"))
        return self


class Environment(Networked):
    docker_image: str | None = None
    build_timeout_sec: Number = 600
    os: Annotated[str, AfterValidator(str.lower)] = "linux"
    workdir: str | None = None
    env: dict[str, str] = {}
    skills_dir: str | None = None
    cpus: Positive | None = None
    memory_mb: Annotated[int, Field(gt=0)] | None = None
    storage_mb: int | None = None
    gpus: int | None = None
    gpu_types: list[str] | None = None
    tpu: dict[str, Any] | None = None
    allow_internet: bool | None = None
    healthcheck: Healthcheck | None = None
    mcp_servers: list[McpServer] = []

    @model_validator(mode="before")
    @classmethod
    def _read_old_sizes(cls, table: Any) -> Any:
        for old in ("memory", "storage") if isinstance(table, dict) else ():
            if isinstance(table.get(old), str):
                size = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([KMG])\s*", table.pop(old).upper())
                if not size:
                    raise ValueError(_('{name} is a size such as "512M" or "2G"').format(name=old))
                megabytes = int(float(size[1]) * _MEGABYTES[size[2]])
                if table.setdefault(f"{old}_mb", megabytes) != megabytes:
                    raise ValueError(_("{name} and {name}_mb disagree").format(name=old))
        return table

    @property
    def baseline(self) -> Policy:
        return self.policy or (NO_NETWORK if self.allow_internet is False else PUBLIC)


class Agent(Networked):
    timeout_sec: Positive | None = None
    user: User | None = None


class Collect(Table):
    command: str
    service: str = MAIN
    timeout_sec: Positive = 60
    user: User | None = None


class Verifier(Networked):
    timeout_sec: Positive = 600
    user: User | None = None
    env: dict[str, str] = {}
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None
    collect: list[Collect] = []

    @model_validator(mode="after")
    def _settle_mode(self) -> Self:
        if self.environment:
            if self.environment_mode == "shared":
                raise ValueError(_("a shared verifier has no environment of its own"))
            self.environment_mode = "separate"
        return self


class Artifact(Table):
    source: Annotated[str, AfterValidator(_without_dots)]
    destination: Annotated[str, AfterValidator(_without_dots)] | None = None
    exclude: list[str] = []
    service: str = MAIN

    @model_validator(mode="before")
    @classmethod
    def _read_a_path(cls, given: object) -> object:
        return {"source": given} if isinstance(given, str) else given


class Step(Table):
    name: Annotated[str, AfterValidator(_folder_name)]
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    healthcheck: Healthcheck | None = None
    artifacts: list[Artifact] = []
    min_reward: Number | dict[str, Number] | None = None


class Solution(Table):
    env: dict[str, str] = {}


class About(Table):
    name: str
    version: str | None = None
    description: str = ""
    authors: list[Any] = []
    keywords: list[str] = []


class Options(pydantic.BaseModel, extra="forbid"):
    """niceeval's own, in `[metadata.niceeval]`."""

    pass_at: Number | None = None
    regrade: bool = False


class Metadata(pydantic.BaseModel, extra="allow"):
    niceeval: Options = Options()


class Config(Table):
    schema_version: Any = None
    version: Any = None
    source: str | None = None
    task: About | None = None
    metadata: Metadata = Metadata()
    environment: Environment = Environment()
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    solution: Solution = Solution()
    artifacts: list[Artifact] = []
    steps: list[Step] = []
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        if len({step.name.casefold() for step in self.steps}) < len(self.steps):
            raise ValueError(_("two steps have the same name"))
        return self


def read_config(file: Path, options: dict[str, Any]) -> Config:
    fix = _("correct it; docs/harbor.md lists the settings")
    try:
        config = Config.model_validate(tomllib.loads(read_document(file)))
        own = config.metadata.niceeval.model_dump() | options
        config.metadata.niceeval = Options.model_validate(own)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise mistake(file, _("it is not TOML: {error}").format(error=error), fix) from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part) for part in first["loc"] if re.fullmatch(r"[\w-]+", str(part)))
        problem = first["msg"].removeprefix("Value error, ")
        raise mistake(file, f"{key}: {problem}" if key else problem, fix) from None
    return config
