"""One attempt at a task: its steps in order, and the checks that their rewards make."""

import shlex
import statistics

import niceeval_core as ne
from niceeval_core.expect import satisfies
from niceeval_harbor import containers
from niceeval_harbor.baseline import admit_relays
from niceeval_harbor.config import PUBLIC
from niceeval_harbor.messages import _, mistake
from niceeval_harbor.network import keeping
from niceeval_harbor.rewards import Rewards, combine, deciding, reaches
from niceeval_harbor.solving import current_step
from niceeval_harbor.task import Step, Task
from niceeval_harbor.verifying import verify

# A mean of rewards, or a verifier's own sum, may fall short by rounding alone.
_ROUNDING = 1e-9

# With no network, Docker leaves the container's own name out, and sudo and Java look for it.
_NAME_THE_HOST = """name=$(uname -n)
grep -qwF -e "$name" /etc/hosts || echo "127.0.0.1 $name" >>/etc/hosts || :"""


class SetUp:
    """It comes before the agent, whose MCP servers the health check may wait for."""

    def __init__(self, task: Task) -> None:
        self._task = task

    def niceeval_identity(self) -> dict[str, object]:
        """What else shapes the agent's work. The tests do not, so they can be regraded."""
        task = self._task
        checks = [task.config.environment.healthcheck, *(step.healthcheck for step in task.steps)]
        policies = [task.policy, *(step.agent_policy for step in task.steps)]
        hosts = [sorted(policy.hosts) for policy in policies if policy]
        return {
            **({"hosts": hosts} if hosts else {}),
            "health": [check and check.command for check in checks],
            "seconds": [step.agent_seconds for step in task.steps],
            "solution_env": task.config.solution.env,
        }

    async def run(self, sandbox: ne.Sandbox, ctx: ne.Context) -> None:
        task = self._task
        if task.policy:
            await containers.quietly(sandbox.as_user(containers.ROOT), _NAME_THE_HOST)
        await task.container.start(sandbox)
        if not (check := task.config.environment.healthcheck):
            return
        async with keeping(task.policy, sandbox, ctx):
            problem = await containers.wait_until_healthy(sandbox, check)
        if problem:
            raise mistake(task.file, problem, _("correct the task's environment"), "task-not-ready")


async def attempt(task: Task, t: ne.Trial) -> None:
    if unknown := ", ".join(task.config.unknown_keys()):
        message = _("{file} has settings that Harbor and niceeval ignore: {names}")
        t.diagnostic("unknown-setting", message.format(file=task.file, names=unknown))
    if task.policy and task.policy.hosts and (names := ", ".join(sorted(task.container.services))):
        message = _("the gateway serves only the service `main`, so {names} had no network")
        t.diagnostic("services-offline", message.format(names=names))
    await admit_relays(t.sandbox.as_user(containers.ROOT))
    graded: list[Rewards] = []
    has_searched = False
    for step in task.steps:
        async with keeping(task.policy, t.sandbox):
            problem = await _prepare(t.sandbox, step, is_first=not graded)
        if problem:
            _end_early(task, t, graded, f"{step.name}: {problem}")
            break
        token = current_step.set((task, step))
        try:
            session = t.new_session() if graded else t
            async with keeping(step.agent_policy, t.sandbox, for_agent=True):
                turn = await session.send(step.instruction, timeout=step.agent_seconds)
        finally:
            current_step.reset(token)
        if task.container.layer.network is False and step.agent_policy != PUBLIC:
            calls = (call for call in turn.tool_calls if call.common_name == "web_search")
            has_searched |= any(call.status == "completed" for call in calls)
            has_searched |= bool(turn.usage.web_searches)
        async with keeping(task.policy, t.sandbox):
            graded.append(await verify(t, step))
        if step.name:
            with t.section(step.name):
                _record(t, graded[-1], _bar(task))
        if not reaches(graded[-1], step.min_rewards):
            break
    rewards = combine(graded, task.config.multi_step_reward_strategy)
    if has_searched:
        _doubt_a_search(task, t, rewards)
    _conclude(task, t, rewards)


def _doubt_a_search(task: Task, t: ne.Trial, rewards: Rewards) -> None:
    """A model's provider does the searching, where no network policy reaches."""
    cause = _("the agent searched the web through its model, though the task limits its network")
    if max(deciding(rewards).values()) > 0:
        fix = _("turn the agent's web search off, as docs/harbor.md shows")
        raise mistake(task.file, cause, fix, "network-bypassed")
    t.diagnostic("network-bypassed", cause)


async def _prepare(sandbox: ne.Sandbox, step: Step, *, is_first: bool) -> str | None:
    """Returns what went wrong, if the step cannot start."""
    root, agents = sandbox.as_user(containers.ROOT), sandbox.as_user(step.agent_user)
    if not is_first:
        logs = (containers.AGENT_LOGS, containers.VERIFIER_LOGS, containers.ARTIFACTS)
        await containers.empty_folders(root, *logs, "/tests")
    if step.files:
        await step.files.to(root, ".")
        if step.files.has("setup.sh"):
            script = shlex.quote(f"{sandbox.workdir.rstrip('/')}/setup.sh")
            if code := (await agents.shell(f"bash {script}")).exit_code:
                return _("`{command}` exited with code {code}").format(
                    command="setup.sh", code=code
                )
    check = step.healthcheck
    return await containers.wait_until_healthy(agents, check) if check else None


def _end_early(task: Task, t: ne.Trial, graded: list[Rewards], problem: str) -> None:
    """A step may build on one that the agent failed. With no such failure, the task is at fault."""
    strategy = task.config.multi_step_reward_strategy
    if strategy == "final" or not graded or _passes(task, combine(graded, strategy)):
        raise mistake(task.file, problem, _("correct the task's environment"), "task-not-ready")
    t.diagnostic("step-not-ready", problem)


def _conclude(task: Task, t: ne.Trial, rewards: Rewards) -> None:
    main = deciding(rewards)
    _record(t, rewards, _bar(task), main)
    t.score(statistics.fmean(main.values()))
    if task.config.metadata.niceeval.pass_at is None and max(main.values()) > 1 + _ROUNDING:
        t.diagnostic("reward-above-1", _("a reward above 1 passes; set `pass_at` for another bar"))


def _record(t: ne.Trial, rewards: Rewards, bar: float, main: Rewards | None = None) -> None:
    def is_enough(reward: float) -> bool:
        return reward >= bar - _ROUNDING

    for name, reward in rewards.items():
        label, decides = f"{name} >= {bar:g}", name in (main or ())
        t.check(reward, satisfies(is_enough), label=label, optional=not decides)


def _bar(task: Task) -> float:
    given = task.config.metadata.niceeval.pass_at
    return 1.0 if given is None else given


def _passes(task: Task, rewards: Rewards) -> bool:
    return min(deciding(rewards).values()) >= _bar(task) - _ROUNDING
