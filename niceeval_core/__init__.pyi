from niceeval_core.api import run as run
from niceeval_core.authoring.cases import load_cases as load_cases
from niceeval_core.authoring.evaluation import evaluation as evaluation
from niceeval_core.authoring.experiment import Experiment as Experiment
from niceeval_core.authoring.function_agent import agent as agent
from niceeval_core.authoring.layers import Group as Group, Layer as Layer
from niceeval_core.authoring.sessions import Session as Session, TurnResult as TurnResult
from niceeval_core.authoring.trial import Trial as Trial
from niceeval_core.builtin.command_agent import CommandAgent as CommandAgent
from niceeval_core.interfaces.context import AgentContext as AgentContext, Context as Context
from niceeval_core.model.checks import Check as Check, Grade as Grade
from niceeval_core.model.errors import ConfigError as ConfigError
from niceeval_core.model.events import (
    Compaction as Compaction,
    ContextInjected as ContextInjected,
    ErrorReported as ErrorReported,
    InputRequested as InputRequested,
    Message as Message,
    SkillLoaded as SkillLoaded,
    Thinking as Thinking,
    ToolCall as ToolCall,
    ToolResult as ToolResult,
)
from niceeval_core.model.failures import (
    EvalFatalError as EvalFatalError,
    ExperimentFatalError as ExperimentFatalError,
    Failure as Failure,
    FailureClass as FailureClass,
)
from niceeval_core.model.transcript import Transcript as Transcript
from niceeval_core.model.turns import Turn as Turn
from niceeval_core.model.usage import Usage as Usage
from niceeval_core.registry.drivers import (
    get_adapter as get_adapter,
    get_classifier as get_classifier,
    get_reporter as get_reporter,
    get_sandbox as get_sandbox,
)
from niceeval_core.results.selection import open_record as open_record
from niceeval_core.sandbox.handle import Sandbox as Sandbox
