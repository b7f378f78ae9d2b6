"""For plugin authors: the interfaces, the base classes, helpers and the run's events."""

from typing import TYPE_CHECKING

from niceeval_core.lazy import exports

if TYPE_CHECKING:
    from niceeval_core.cli.selecting import Chosen, selection_options
    from niceeval_core.i18n import in_english, language, translated, translator
    from niceeval_core.interfaces.abilities import (
        Examinable,
        HasInputs,
        HasPreflight,
        HasSecrets,
    )
    from niceeval_core.interfaces.agent import (
        Agent,
        Capabilities,
        ClassifiesFailures,
        HasFunctions,
        HasLayer,
        HasSteps,
        HasVersion,
        Send,
        SpansInvocation,
        TakesEquipment,
    )
    from niceeval_core.interfaces.classifier import Classifier, HasFailureClass, HasUsage
    from niceeval_core.interfaces.context import AgentSession, TurnTrace
    from niceeval_core.interfaces.grader import ChecksJudge, Grader, HasLabel, HasPromptModule
    from niceeval_core.interfaces.hooks import ExperimentHooks, InstalledHooks, YieldsEvals
    from niceeval_core.interfaces.reporter import MayBeRequired, Reporter, WantsProgress
    from niceeval_core.kits.cli_agent import json_fields
    from niceeval_core.kits.cli_agent.agent import CliAgent, FailedRequestTurn
    from niceeval_core.kits.cli_agent.home import CliChannel, CliHome
    from niceeval_core.kits.cli_agent.installs import Installer
    from niceeval_core.kits.cli_agent.treatments import Skills
    from niceeval_core.kits.remote_sandbox.process import RemoteExec, RemoteSandbox, Throttle
    from niceeval_core.kits.remote_sandbox.wrapper import WrappedCommand
    from niceeval_core.model.abilities import supports
    from niceeval_core.model.attempts import AttemptResult, TraceSpan
    from niceeval_core.model.durations import format_duration
    from niceeval_core.model.errors import SandboxError, SandboxLostError, TreatmentError
    from niceeval_core.model.events import Event
    from niceeval_core.model.failures import (
        Diagnostic,
        classify_status,
        is_out_of_credit,
        retry_after_seconds,
    )
    from niceeval_core.model.run_events import (
        AttemptFinished,
        AttemptProgressed,
        AttemptRetrying,
        AttemptStarted,
        Diagnosed,
        Interrupted,
        Planned,
        Receipt,
        RunEvent,
        SlotsDropped,
    )
    from niceeval_core.model.sandboxes import CommandResult, SandboxInfo, SandboxSpec
    from niceeval_core.output.terminal.attempt import span_tree
    from niceeval_core.sandbox.commands import communicate, read_lines
    from niceeval_core.sandbox.handle import attach_files
    from niceeval_core.sandbox.provider import (
        ChecksSpecs,
        HasServices,
        OpensTerminals,
        PreparesImages,
        Process,
        ProvidedSandbox,
        RoutesToHost,
        SandboxProvider,
        SharesHost,
        Suspends,
        TakesSnapshots,
    )
    from niceeval_core.sandbox.transfer import context_files
    from niceeval_core.text.diffs import diff_lines
    from niceeval_core.text.files import decode_text
    from niceeval_core.text.redaction import secret_values
    from niceeval_core.text.wording import format_amount, headline, money, printable, verdict_word
    from niceeval_core.usercode.background import invocation_nursery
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
    "AttemptRetrying",
    "AttemptStarted",
    "Capabilities",
    "ChecksJudge",
    "ChecksSpecs",
    "Chosen",
    "Classifier",
    "ClassifiesFailures",
    "CliAgent",
    "CliChannel",
    "CliHome",
    "CommandResult",
    "Diagnosed",
    "Diagnostic",
    "Event",
    "Examinable",
    "ExperimentHooks",
    "FailedRequestTurn",
    "Grader",
    "HasFailureClass",
    "HasFunctions",
    "HasInputs",
    "HasLabel",
    "HasLayer",
    "HasPreflight",
    "HasPromptModule",
    "HasSecrets",
    "HasServices",
    "HasSteps",
    "HasUsage",
    "HasVersion",
    "InstalledHooks",
    "Installer",
    "Interrupted",
    "MayBeRequired",
    "OpensTerminals",
    "Planned",
    "PreparesImages",
    "Process",
    "ProvidedSandbox",
    "Receipt",
    "RemoteExec",
    "RemoteSandbox",
    "Reporter",
    "RoutesToHost",
    "RunEvent",
    "SandboxError",
    "SandboxInfo",
    "SandboxLostError",
    "SandboxProvider",
    "SandboxSpec",
    "Send",
    "SharesHost",
    "Skills",
    "SlotsDropped",
    "SpansInvocation",
    "Suspends",
    "TakesEquipment",
    "TakesSnapshots",
    "Throttle",
    "TraceSpan",
    "TreatmentError",
    "TurnTrace",
    "WantsProgress",
    "WrappedCommand",
    "YieldsEvals",
    "attach_files",
    "classify_status",
    "communicate",
    "context_files",
    "decode_text",
    "diff_lines",
    "format_amount",
    "format_duration",
    "headline",
    "in_english",
    "invocation_nursery",
    "is_out_of_credit",
    "json_fields",
    "language",
    "money",
    "printable",
    "read_lines",
    "retry_after_seconds",
    "secret_values",
    "selection_options",
    "span_tree",
    "supports",
    "translated",
    "translator",
    "untimed",
    "verdict_word",
]
