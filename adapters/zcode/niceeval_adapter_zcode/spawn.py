"""One conversation in spawn mode: a process for each turn."""

import json
import re
from typing import Any

import attrs
import trio

import niceeval_core as ne
from niceeval_adapter_zcode.cli import Cli
from niceeval_adapter_zcode.database import read_sessions
from niceeval_adapter_zcode.events import Transcript, last_turn
from niceeval_adapter_zcode.failures import ZCodeError, provider_code_in
from niceeval_adapter_zcode.options import Options
from niceeval_adapter_zcode.processes import Child, open_child
from niceeval_adapter_zcode.spending import usage_of
from niceeval_core.extend import CliHome, json_fields as fields

LONGEST_ARGUMENT_BYTES = 131_071
_LONGEST_SUMMARY_BYTES = 64 * 2**20
_NO_STREAM = re.compile(r"(?i)output-format|stream-json|unknown (option|argument)")


@attrs.define
class _Output:
    """A stream has an event a line and then the summary. `--json` has it on many lines."""

    transcript: Transcript
    session: str = ""
    summary: dict[str, Any] = attrs.Factory(dict)
    has_events: bool = False
    is_garbled: bool = False
    code: int | None = None
    stderr: str = ""
    _rest: bytearray = attrs.Factory(bytearray)

    def feed(self, line: bytes) -> None:
        found = _object(line) if line.startswith(b"{") else {}
        if not found:
            if (self._rest or line.rstrip() == b"{") and len(self._rest) < _LONGEST_SUMMARY_BYTES:
                self._rest += line + b"\n"
            else:
                self.is_garbled |= line.startswith(b"{")
            return
        self.session = self.session or fields.text(found.get("sessionId"))
        if found.get("type", "result") != "result":
            self.has_events = True
            self._take_event(found)
        elif "response" in found:
            self.summary = found

    def _take_event(self, event: dict[str, Any]) -> None:
        session = fields.text(event.get("sessionId")) or self.session
        if session == self.session:
            self.transcript.feed(event)
        else:
            # A subagent's words and its end are not the agent's, and its calls come twice.
            self.transcript.spending.feed(event)
            self.transcript.subagents.counted.add(session)

    def finish(self) -> None:
        self.summary = self.summary or _object(bytes(self._rest))
        self.session = fields.text(self.summary.get("sessionId")) or self.session
        if self.code == 0 and "response" in self.summary:
            self.transcript.complete(self.summary, "success")
            # The summary counts only the first turn, so events go before it.
            if self.transcript.spending.total is None:
                self.transcript.spending.add(usage_of(fields.mapping(self.summary.get("usage"))))
        elif self.transcript.status not in ("failed", "stopped"):
            error = f"ZCode exited with code {self.code} before its result: {self.stderr}"
            code = provider_code_in(self.stderr)
            self.transcript.fail({"message": error.removesuffix(": "), "code": code})


def _object(data: bytes) -> dict[str, Any]:
    try:
        return fields.mapping(json.JSONDecoder().raw_decode(data.decode(errors="replace"))[0])
    except (ValueError, RecursionError):
        return {}


class Spawner:
    """`without_stream` holds the builds that refuse `stream-json`, and is shared by attempts."""

    def __init__(self, cli: Cli, home: CliHome, options: Options, without_stream: set[str]) -> None:
        self._cli, self._home, self._options = cli, home, options
        self._without_stream = without_stream
        self._id = ""
        self._messages_seen = 0

    async def take_turn(self, prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        if not self._cli.stamp:
            raise ZCodeError(self._cli.not_found)
        arguments = self._arguments(prompt if self._id else self._options.opening(prompt))
        output = None
        if self._cli.stamp not in self._without_stream:
            output = await self._run(["--output-format", "stream-json", *arguments], ctx)
            if output.code and not output.session and _NO_STREAM.search(output.stderr):
                self._without_stream.add(self._cli.stamp)
                output = None
        output = output or await self._run(["--json", *arguments], ctx)
        transcript = output.transcript
        if not output.has_events:
            await self._read_database(output, ctx)
        elif output.is_garbled:
            ctx.mark_gap("a line of ZCode's output could not be read")
        transcript.report_gaps(ctx)
        turn = transcript.turn()
        if turn.status != "failed" or transcript.has_acted:
            self._id = output.session or self._id
        return turn

    def _arguments(self, prompt: str) -> list[str]:
        if prompt.lstrip().startswith("/"):
            prompt = f"Message:\n{prompt}"  # or it would be run as a slash command
        argument = f"--prompt={prompt}".encode(errors="replace")
        if len(argument) > LONGEST_ARGUMENT_BYTES:
            raise ZCodeError(
                f"the prompt is too large for ZCode's spawn mode: {len(argument):,} bytes, and "
                f"the limit is {LONGEST_ARGUMENT_BYTES:,}. Put the text in a file, or use "
                'mode="app-server"'
            )
        if b"\0" in argument:
            raise ZCodeError("ZCode's spawn mode cannot take a prompt with a NUL character")
        return [
            *("--cwd", self._options.workdir, "--mode", "yolo"),
            *("--disallowed-tools", ",".join(self._options.denied(can_ask=False))),
            *(("--resume", self._id) if self._id else ()),
            argument.decode(),
        ]

    async def _run(self, arguments: list[str], ctx: ne.AgentContext) -> _Output:
        output, argv = _Output(Transcript(ctx.emit)), [*self._cli.argv, *arguments]
        sandbox, env = self._home.sandbox.observed_by(None), self._home.env
        async with open_child(sandbox, argv, env, cwd=sandbox.workdir, has_stdin=False) as child:
            try:
                await _read(child, output)
            except BaseException:
                output.transcript.cut_off(ctx)
                ctx.mark_gap("the turn was cut off")
                await child.terminate()
                raise
        output.finish()
        if output.has_events and output.code not in (0, 1):
            ctx.mark_gap("the turn was cut off")
        return output

    async def _read_database(self, output: _Output, ctx: ne.AgentContext) -> None:
        sessions = await read_sessions(self._home.sandbox, self._home.path)
        known, has_failed = output.session or self._id, output.transcript.status == "failed"
        if sessions is not None and known in sessions:
            fresh, self._messages_seen = (
                sessions[known][self._messages_seen :],
                len(sessions[known]),
            )
            output.transcript.catch_up(last_turn(fresh))
            if has_failed or last_turn(fresh):
                return
        elif sessions is not None and has_failed:
            # A failure names no session. If none of them has a reply, this one did nothing.
            replies = (each for messages in sessions.values() for each in last_turn(messages))
            if not any(reply["parts"] for reply in replies):
                return
        ctx.mark_gap("ZCode gave no events, and its session database does not show the turn")


async def _read(child: Child, output: _Output) -> None:
    raised = None
    async with trio.open_nursery() as nursery:
        nursery.start_soon(child.drain_stderr)
        try:
            async for line in child.lines:
                output.feed(line)
            output.code = await child.process.wait()
        except Exception as error:
            raised = error  # or the nursery would wrap it in a group
            nursery.cancel_scope.cancel()
    if raised is not None:
        raise raised
    output.stderr = child.stderr
