"""For plugin authors: the interfaces, the base classes, helpers and the run's events."""

from typing import TYPE_CHECKING

from niceeval_core.lazy import exports

if TYPE_CHECKING:
    from niceeval_core.cli.selecting import Chosen, selection_options
    from niceeval_core.i18n import language, translator
    from niceeval_core.interfaces.agent import Agent, Capabilities, Send
    from niceeval_core.interfaces.classifier import Classifier
    from niceeval_core.interfaces.context import AgentSession, TurnTrace
    from niceeval_core.interfaces.grader import Grader
    from niceeval_core.interfaces.reporter import Reporter
    from niceeval_core.kits.cli_agent import json_fields
    from niceeval_core.kits.cli_agent.agent import CliAgent
    from niceeval_core.kits.cli_agent.home import CliHome
    from niceeval_core.kits.cli_agent.installs import Installer
    from niceeval_core.kits.cli_agent.processes import CliChannel
    from niceeval_core.kits.cli_agent.skills import Skills
    from niceeval_core.kits.remote_sandbox.process import RemoteExec, RemoteSandbox
    from niceeval_core.model.attempts import AttemptResult, TraceSpan
    from niceeval_core.model.durations import format_duration
    from niceeval_core.model.errors import SandboxError, SandboxLostError, TreatmentError
    from niceeval_core.model.events import Event
    from niceeval_core.model.failures import Diagnostic, is_out_of_credit
    from niceeval_core.model.run_events import (
        AttemptFinished,
        AttemptProgressed,
        AttemptStarted,
        Diagnosed,
        Planned,
        Receipt,
        RunEvent,
    )
    from niceeval_core.model.sandboxes import CommandResult, SandboxInfo, SandboxSpec
    from niceeval_core.output.terminal.attempt import span_tree
    from niceeval_core.sandbox.attachments import attach_files
    from niceeval_core.sandbox.build_context import context_files
    from niceeval_core.sandbox.commands import communicate
    from niceeval_core.sandbox.lines import read_lines
    from niceeval_core.sandbox.provider import Process, ProvidedSandbox, SandboxProvider
    from niceeval_core.text.diffs import diff_lines
    from niceeval_core.text.redaction import secret_values
    from niceeval_core.text.wording import headline, money, printable, verdict_word
    from niceeval_core.usercode.bridge import AsyncioLoop
    from niceeval_core.usercode.waiting import untimed
else:
    __getattr__ = exports(__name__)

__all__ = [
    "Agent",
    "AgentSession",
    "AsyncioLoop",
    "AttemptFinished",
    "AttemptProgressed",
    "AttemptResult",
    "AttemptStarted",
    "Capabilities",
    "Chosen",
    "Classifier",
    "CliAgent",
    "CliChannel",
    "CliHome",
    "CommandResult",
    "Diagnosed",
    "Diagnostic",
    "Event",
    "Grader",
    "Installer",
    "Planned",
    "Process",
    "ProvidedSandbox",
    "Receipt",
    "RemoteExec",
    "RemoteSandbox",
    "Reporter",
    "RunEvent",
    "SandboxError",
    "SandboxInfo",
    "SandboxLostError",
    "SandboxProvider",
    "SandboxSpec",
    "Send",
    "Skills",
    "TraceSpan",
    "TreatmentError",
    "TurnTrace",
    "attach_files",
    "communicate",
    "context_files",
    "diff_lines",
    "format_duration",
    "headline",
    "is_out_of_credit",
    "json_fields",
    "language",
    "money",
    "printable",
    "read_lines",
    "secret_values",
    "selection_options",
    "span_tree",
    "translator",
    "untimed",
    "verdict_word",
]
