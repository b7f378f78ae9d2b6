"""A clean copy of an attempt's sandbox: what the eval did, and of the agent's work only files."""

from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import SandboxError
from niceeval_core.model.sandboxes import CommandResult
from niceeval_core.model.turns import Exchange
from niceeval_core.sandbox.commands import tail_of
from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.sandbox.journal import Act
from niceeval_core.sandbox.workspace.reapply import apply_changes


@attrs.frozen(kw_only=True)
class Copying:
    """Brings a new sandbox to where the `original` is, but for changes to the paths `without`."""

    original: Sandbox
    copy: Sandbox
    agent_user: str | None
    without: Collection[str]

    async def repeat(self, acts: Sequence[tuple[int, Act]], turns: Sequence[Exchange]) -> None:
        """Repeat the acts and the turns in order. Each act has the number of turns before it."""
        for number in range(len(turns) + 1):
            for act in (act for turns_before, act in acts if turns_before == number):
                # What the eval ran after the last turn only looked at the agent's work.
                if not (act.is_command and number == len(turns) > 0):
                    await self._repeat_act(act, must_succeed=act.has_succeeded and number == 0)
            if number < len(turns):
                await self._repeat_turn(turns[number])

    async def _repeat_act(self, act: Act, *, must_succeed: bool) -> None:
        result = await act.repeat(self.copy)
        if must_succeed and isinstance(result, CommandResult) and result.exit_code:
            message = _("`{command}` succeeded in the sandbox, and failed in its copy: {output}")
            command, output = " ".join(result.argv), result.stderr or result.stdout
            raise SandboxError(message.format(command=tail_of(command), output=tail_of(output)))

    async def _repeat_turn(self, turn: Exchange) -> None:
        if turn.changes is None or turn.workspace is None:
            raise SandboxError(_("a turn's changes were not recorded"))
        # A file or a folder in the place of one that holds a spared path would remove that too.
        above = {str(up) for path in self.without for up in PurePosixPath(path).parents}

        def is_taken(path: str) -> bool:
            way = map(str, (path, *PurePosixPath(path).parents))
            return path not in above and not any(each in self.without for each in way)

        changes = [each for each in turn.changes if is_taken(each.path)]
        notes = attrs.evolve(
            turn.workspace,
            new_folders=tuple(filter(is_taken, turn.workspace.new_folders)),
            gone_folders=tuple(filter(is_taken, turn.workspace.gone_folders)),
            folder_modes={},
        )
        # The files must belong to whom they did, since a test may run as that user.
        agents = self.copy.as_user(self.agent_user)
        await apply_changes(agents.provided, changes, notes)
        for each in changes:
            if each.after and each.after.content is None and await self.original.exists(each.path):
                await agents.write_bytes(each.path, await self.original.read_bytes(each.path))
                await agents.run("chmod", f"{each.after.mode:o}", f"./{each.path}")
