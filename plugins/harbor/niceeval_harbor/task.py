"""A task folder, read and checked, with every setting settled."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from niceeval_harbor import config as toml
from niceeval_harbor.containers import Container, describe_container
from niceeval_harbor.files import Upload, digest_beyond_content, read_instruction
from niceeval_harbor.messages import _, mistake, unsupported
from niceeval_harbor.network import needs_proxy
from niceeval_harbor.variables import resolve_env

# Harbor's allowance for installing an agent, and room for starting containers and copying files.
_SPARE_SECONDS = 360 + 240


@attrs.frozen(kw_only=True)
class Verifier:
    """Later `tests` go over earlier ones. With a `container`, it is apart from the agent's."""

    task: Path
    tests: Sequence[Upload]
    env: Mapping[str, str]
    user: str | None
    seconds: float
    container: Container | None
    collect: Sequence[toml.Collect]
    artifacts: Sequence[toml.Artifact]
    policy: toml.Policy | None


@attrs.frozen(kw_only=True)
class Step:
    """A task with no steps has one, with no name."""

    name: str
    instruction: str
    agent_user: str | None
    agent_seconds: float | None
    agent_policy: toml.Policy | None
    files: Upload | None
    healthcheck: toml.Healthcheck | None
    solution: Upload | None
    verifier: Verifier
    min_rewards: Mapping[str, float]

    @property
    def companion(self) -> str:
        return f"verifier-{self.name}" if self.name else "verifier"


@attrs.frozen(kw_only=True)
class Task:
    """Its `policy`, a step's and a verifier's are None in a container that needs no proxy."""

    folder: Path
    config: toml.Config
    container: Container
    steps: Sequence[Step]
    policy: toml.Policy | None

    @property
    def file(self) -> Path:
        return self.folder / "task.toml"

    @property
    def seconds(self) -> float | None:
        """Enough for every limit of the task's own to fire first. None if the agent has none."""
        checks = [self.config.environment.healthcheck, *(step.healthcheck for step in self.steps)]
        total = _SPARE_SECONDS + sum(check.longest for check in checks if check)
        for step in self.steps:
            if step.agent_seconds is None:
                return None
            total += step.agent_seconds + step.verifier.seconds
            total += sum(each.timeout_sec for each in step.verifier.collect)
        return total

    def niceeval_identity(self) -> dict[str, Any]:
        """Beside the content of its files, which are the eval's `inputs`."""
        return {
            "files": digest_beyond_content(self.folder),
            "verifier_env": [step.verifier.env for step in self.steps],
            "pass_at": self.config.metadata.niceeval.pass_at,
        }


def read_task(folder: Path, config: toml.Config) -> Task:
    file, settings = folder / "task.toml", config.environment
    if (folder / "trajectory.json").exists():
        raise unsupported(file, "trajectory.json")
    written: Sequence[toml.Step | None] = [*config.steps] or [None]
    policies = [settings.baseline, *(_agents_policy(config, step) for step in written)]
    policies += (_verifiers_policy(config, it) for it in written if not _is_separate(config, it))
    has_proxy = needs_proxy(policies, file)
    is_offline = has_proxy or settings.baseline == toml.NO_NETWORK
    container = describe_container(settings, folder / "environment", file, is_offline=is_offline)
    steps = [_read_step(folder, config, step, has_proxy) for step in written]
    if len({step.agent_user for step in steps}) > 1:
        raise unsupported(file, _("another `agent.user` from one step to the next"))
    for step in steps:
        wanted: list[toml.Collect | toml.Artifact] = [*step.verifier.collect]
        for each in (*wanted, *step.verifier.artifacts):
            if each.service not in {toml.MAIN, *container.services}:
                cause = _("the task has no service {name!r}").format(name=each.service)
                raise mistake(file, cause, _("add it to environment/docker-compose.yaml"))
    policy = settings.baseline if has_proxy else None
    return Task(folder=folder, config=config, container=container, steps=steps, policy=policy)


def _is_separate(config: toml.Config, step: toml.Step | None) -> bool:
    own = step.verifier if step else config.verifier
    return (own.environment_mode or config.verifier.environment_mode) == "separate"


def _agents_policy(config: toml.Config, step: toml.Step | None) -> toml.Policy:
    own = step.agent if step else config.agent
    return own.policy or config.agent.policy or config.environment.baseline


def _verifiers_policy(config: toml.Config, step: toml.Step | None) -> toml.Policy:
    outer, own = config.verifier, step.verifier if step else config.verifier
    apart = (own.environment or outer.environment) if _is_separate(config, step) else None
    return own.policy or outer.policy or (apart or config.environment).baseline


def _read_step(task: Path, config: toml.Config, step: toml.Step | None, has_proxy: bool) -> Step:
    folder = task / "steps" / step.name if step else task
    agent = step.agent if step else config.agent
    least = step.min_reward if step else None
    return Step(
        name=step.name if step else "",
        instruction=read_instruction(folder / "instruction.md"),
        agent_user=agent.user or config.agent.user,
        agent_seconds=agent.timeout_sec or config.agent.timeout_sec,
        agent_policy=_agents_policy(config, step) if has_proxy else None,
        files=Upload.of(folder / "workdir", task, filtered=False) if step else None,
        healthcheck=step.healthcheck if step else None,
        solution=Upload.of(folder / "solution", task) or Upload.of(task / "solution", task),
        verifier=_read_verifier(task, folder, config, step, has_proxy),
        min_rewards={"reward": least} if isinstance(least, float) else least or {},
    )


def _read_verifier(
    task: Path, folder: Path, config: toml.Config, step: toml.Step | None, has_proxy: bool
) -> Verifier:
    outer, own, file = (
        config.verifier,
        step.verifier if step else config.verifier,
        task / "task.toml",
    )
    policy = _verifiers_policy(config, step)
    folders = dict.fromkeys((task / "tests", folder / "tests"))
    tests = [upload for each in folders if (upload := Upload.of(each, task))]
    container, is_bundled = None, False
    if _is_separate(config, step):
        settings = own.environment or outer.environment or config.environment
        candidates = [(own.environment, folder / "tests"), (outer.environment, task / "tests")]
        bundled = _image_with_tests(candidates)
        image, source = bundled or (config.environment.docker_image, task / "environment")
        is_bundled, settings = bool(bundled), settings.model_copy(update={"docker_image": image})
        has_proxy = needs_proxy([policy], file)
        container = describe_container(
            settings, source, file, is_offline=policy != toml.PUBLIC, is_copied=not is_bundled
        )
    if not (is_bundled or any(upload.has("test.sh") for upload in tests)):
        cause = _("the task has no verifier")
        raise mistake(
            folder / "tests/test.sh", cause, _("add it, and keep it out of .harborignore")
        )
    return Verifier(
        task=task,
        tests=[] if is_bundled else tests,
        env=resolve_env(outer.env | own.env, file),
        user=own.user or outer.user,
        # As in Harbor, a step that sets no limit has the default one and not the task's.
        seconds=own.timeout_sec,
        container=container,
        collect=[*outer.collect, *(own.collect if step else ())],
        artifacts=[*config.artifacts, *(step.artifacts if step else ())],
        policy=policy if has_proxy else None,
    )


def _image_with_tests(
    candidates: Sequence[tuple[toml.Environment | None, Path]],
) -> tuple[str | None, Path] | None:
    """The name of a verifier's own image, or else the folder to build it from."""
    for settings, folder in candidates:
        if settings and settings.docker_image:
            return settings.docker_image, folder
        if (folder / "Dockerfile").is_file() or (folder / "docker-compose.yaml").is_file():
            return None, folder
    return None
