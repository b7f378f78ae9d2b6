from niceeval_core.cli.common import json_option as json_option
from niceeval_core.cli.compare_options import comparison_options as comparison_options
from niceeval_core.cli.head_to_head import HeadToHead as HeadToHead
from niceeval_core.cli.selecting import (
    Chosen as Chosen,
    selection_options as selection_options,
    slice_option as slice_option,
)
from niceeval_core.i18n import (
    in_english as in_english,
    language as language,
    translated as translated,
    translator as translator,
)
from niceeval_core.interfaces.abilities import (
    Examinable as Examinable,
    HasIdentity as HasIdentity,
    HasInputs as HasInputs,
    HasPreflight as HasPreflight,
    HasSecrets as HasSecrets,
    Persists as Persists,
    SelfContained as SelfContained,
    YieldsEvals as YieldsEvals,
)
from niceeval_core.interfaces.agent import (
    Agent as Agent,
    CallsModel as CallsModel,
    Capabilities as Capabilities,
    ClassifiesFailures as ClassifiesFailures,
    HasFunctions as HasFunctions,
    HasLayer as HasLayer,
    HasSteps as HasSteps,
    HasVersion as HasVersion,
    ModelAccess as ModelAccess,
    NeedsNetwork as NeedsNetwork,
    ReportsCost as ReportsCost,
    RunsHostPrograms as RunsHostPrograms,
    Send as Send,
    SpansInvocation as SpansInvocation,
    TakesEquipment as TakesEquipment,
)
from niceeval_core.interfaces.classifier import (
    Classifier as Classifier,
    HasFailureClass as HasFailureClass,
    HasUsage as HasUsage,
)
from niceeval_core.interfaces.context import AgentSession as AgentSession, TurnTrace as TurnTrace
from niceeval_core.interfaces.grader import (
    ChecksJudge as ChecksJudge,
    Grader as Grader,
    HasLabel as HasLabel,
    HasPromptModule as HasPromptModule,
    QuotesMaterial as QuotesMaterial,
)
from niceeval_core.interfaces.hooks import (
    ExperimentHooks as ExperimentHooks,
    InstalledHooks as InstalledHooks,
)
from niceeval_core.interfaces.reporter import (
    MayBeRequired as MayBeRequired,
    Reporter as Reporter,
    WantsProgress as WantsProgress,
)
from niceeval_core.interfaces.user import (
    IdentifiesUser as IdentifiesUser,
    UserContext as UserContext,
)
from niceeval_core.kits.cli_agent import json_fields as json_fields
from niceeval_core.kits.cli_agent.agent import CliAgent as CliAgent
from niceeval_core.kits.cli_agent.failures import FailedRequestTurn as FailedRequestTurn
from niceeval_core.kits.cli_agent.home import CliChannel as CliChannel, CliHome as CliHome
from niceeval_core.kits.cli_agent.installs import Installer as Installer
from niceeval_core.kits.cli_agent.treatments import Skills as Skills
from niceeval_core.kits.remote_sandbox.process import (
    RemoteExec as RemoteExec,
    RemoteSandbox as RemoteSandbox,
    Throttle as Throttle,
)
from niceeval_core.kits.remote_sandbox.provider import (
    RemoteProvider as RemoteProvider,
    TransientSandboxError as TransientSandboxError,
)
from niceeval_core.kits.remote_sandbox.wrapper import WrappedCommand as WrappedCommand
from niceeval_core.model.abilities import supports as supports
from niceeval_core.model.attempts import AttemptResult as AttemptResult, TraceSpan as TraceSpan
from niceeval_core.model.changes import FileChange as FileChange
from niceeval_core.model.durations import format_duration as format_duration
from niceeval_core.model.errors import (
    SandboxError as SandboxError,
    SandboxLostError as SandboxLostError,
    TreatmentError as TreatmentError,
)
from niceeval_core.model.events import Event as Event
from niceeval_core.model.failures import (
    Diagnostic as Diagnostic,
    classify_status as classify_status,
    is_context_full as is_context_full,
    is_out_of_credit as is_out_of_credit,
    retry_after_seconds as retry_after_seconds,
)
from niceeval_core.model.run_events import (
    AttemptFinished as AttemptFinished,
    AttemptProgressed as AttemptProgressed,
    AttemptRetrying as AttemptRetrying,
    AttemptStarted as AttemptStarted,
    DecisionUpdated as DecisionUpdated,
    Diagnosed as Diagnosed,
    Interrupted as Interrupted,
    Planned as Planned,
    Receipt as Receipt,
    RunEvent as RunEvent,
    SlotsDropped as SlotsDropped,
)
from niceeval_core.model.sandboxes import (
    CommandResult as CommandResult,
    SandboxInfo as SandboxInfo,
    SandboxSpec as SandboxSpec,
)
from niceeval_core.output.terminal.attempt import span_tree as span_tree
from niceeval_core.results.statistics.corrections import (
    Correction as Correction,
    EvalPair as EvalPair,
)
from niceeval_core.results.statistics.sign_flips import sign_flip_test as sign_flip_test
from niceeval_core.results.statistics.totals import (
    counted_attempts as counted_attempts,
    rate_interval as rate_interval,
)
from niceeval_core.sandbox.commands import communicate as communicate, read_lines as read_lines
from niceeval_core.sandbox.handle import attach_files as attach_files
from niceeval_core.sandbox.programs import version_on_host as version_on_host
from niceeval_core.sandbox.provider import (
    ChecksSpecs as ChecksSpecs,
    HasServices as HasServices,
    KnowsImages as KnowsImages,
    OpensTerminals as OpensTerminals,
    PreparesImages as PreparesImages,
    Process as Process,
    ProvidedSandbox as ProvidedSandbox,
    RemovesSnapshots as RemovesSnapshots,
    ReportsIncidents as ReportsIncidents,
    RoutesToHost as RoutesToHost,
    SandboxProvider as SandboxProvider,
    SharesHost as SharesHost,
    Suspends as Suspends,
    TakesSnapshots as TakesSnapshots,
)
from niceeval_core.sandbox.transfer import context_files as context_files
from niceeval_core.text.diffs import diff_lines as diff_lines
from niceeval_core.text.file_diffs import FileDiff as FileDiff, file_diffs as file_diffs
from niceeval_core.text.files import decode_text as decode_text
from niceeval_core.text.redaction import secret_values as secret_values
from niceeval_core.text.wording import (
    format_amount as format_amount,
    headline as headline,
    money as money,
    one_line as one_line,
    p_value as p_value,
    printable as printable,
    verdict_word as verdict_word,
)
from niceeval_core.usercode.background import invocation_nursery as invocation_nursery
from niceeval_core.usercode.bridge import AsyncioLoop as AsyncioLoop
from niceeval_core.usercode.waiting import untimed as untimed
