"""An attempt's sandbox, as its eval, its agent and the comparison of its workspace each use it."""

import functools
import hashlib
import os

import trio

from niceeval_core.interfaces.agent import RunsHostPrograms
from niceeval_core.model.abilities import supports
from niceeval_core.model.identity import Input, digest_of
from niceeval_core.planning.environments import Environment
from niceeval_core.planning.inputs import programs_of
from niceeval_core.project.project import Project
from niceeval_core.running.context.state import AttemptState
from niceeval_core.running.sandboxes.supply import Supply
from niceeval_core.sandbox.handle import Sandbox, noting_acts
from niceeval_core.sandbox.provider import SharesHost
from niceeval_core.sandbox.workspace.changes import Workspace
from niceeval_core.usercode.reads import untracked_reads


class AttemptSandbox:
    """The handles on one attempt's sandbox, and the workspace whose changes are its evidence."""

    def __init__(
        self,
        sandbox: Sandbox,
        environment: Environment,
        supply: Supply,
        state: AttemptState,
        project: Project,
    ) -> None:
        self._project, self._state = project, state
        self._digests: set[str] = set()
        note = functools.partial(_note, self._digests, project, sandbox.workdir)
        self.for_eval = noting_acts(sandbox, note)
        self.agent_user = environment.agent_user
        self.for_agent = sandbox.as_user(self.agent_user)
        self.open_another = functools.partial(supply.companion, state, environment)
        self.companions = {
            name: functools.partial(supply.companion, state, companion)
            for name, companion in environment.companions.items()
        }
        definition = state.job.eval.definition
        self.workspace = Workspace(
            sandbox, ignore=definition.diff_ignore, include=definition.diff_include
        )

    async def note_programs(self, environment: Environment) -> None:
        """Add the versions of the agent's programs to the inputs, if they are this machine's."""
        if not supports(self.for_agent.provided, SharesHost):
            return
        with untracked_reads():
            versions = self._project.versions.get(id(environment.agent))
            if versions is None and supports(environment.agent, RunsHostPrograms):
                versions = await trio.to_thread.run_sync(programs_of, self._project, environment)
        for name, version in (versions or {}).items():
            told = self._state.sink.installed.get(name)
            ran = told.get("version") if isinstance(told, dict) else None
            self._state.log.inputs.append(Input("program", name, (), str(ran or version)))

    @property
    def prepared_by(self) -> str:
        """A digest of what the eval has run, written and uploaded so far.

        That may reach where no workspace is compared, so a regrading must do the same. Neither
        order nor number counts, since commands may overlap, or be tried until they pass.
        """
        return digest_of(" ".join(sorted(self._digests)))


def _note(digests: set[str], project: Project, workdir: str, *action: str | bytes) -> None:
    parts = (it.encode(errors="surrogatepass") if isinstance(it, str) else it for it in action)
    data = project.redactor.data(b"\0".join(parts))
    for place in (workdir, project.root):
        data = data.replace(os.fsencode(place), b"\0")
    digests.add(hashlib.sha256(data).hexdigest())
