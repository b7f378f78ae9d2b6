"""niceeval: find out whether an AI agent, or a change to it, really works."""

from typing import TYPE_CHECKING

from niceeval_core.lazy import exports

if TYPE_CHECKING:
    from niceeval_core.api import run
    from niceeval_core.authoring.cases import load_cases
    from niceeval_core.authoring.evaluation import evaluation
    from niceeval_core.authoring.experiment import Experiment
    from niceeval_core.authoring.function_agent import agent
    from niceeval_core.authoring.layers import Group, Layer
    from niceeval_core.authoring.sessions import Session, TurnResult
    from niceeval_core.authoring.trial import Trial
    from niceeval_core.builtin.command_agent import CommandAgent
    from niceeval_core.interfaces.context import AgentContext, Context
    from niceeval_core.model.checks import Check, Grade
    from niceeval_core.model.errors import ConfigError
    from niceeval_core.model.events import (
        Compaction,
        ContextInjected,
        ErrorReported,
        InputRequested,
        Message,
        SkillLoaded,
        Thinking,
        ToolCall,
        ToolResult,
    )
    from niceeval_core.model.failures import (
        EvalFatalError,
        ExperimentFatalError,
        Failure,
        FailureClass,
    )
    from niceeval_core.model.turns import Turn
    from niceeval_core.model.usage import Usage
    from niceeval_core.registry.drivers import (
        get_adapter,
        get_classifier,
        get_reporter,
        get_sandbox,
    )
    from niceeval_core.results.selection import open_record
    from niceeval_core.sandbox.handle import Sandbox
else:
    __getattr__ = exports(__name__)

__all__ = [
    "AgentContext",
    "Check",
    "CommandAgent",
    "Compaction",
    "ConfigError",
    "Context",
    "ContextInjected",
    "ErrorReported",
    "EvalFatalError",
    "Experiment",
    "ExperimentFatalError",
    "Failure",
    "FailureClass",
    "Grade",
    "Group",
    "InputRequested",
    "Layer",
    "Message",
    "Sandbox",
    "Session",
    "SkillLoaded",
    "Thinking",
    "ToolCall",
    "ToolResult",
    "Trial",
    "Turn",
    "TurnResult",
    "Usage",
    "agent",
    "evaluation",
    "get_adapter",
    "get_classifier",
    "get_reporter",
    "get_sandbox",
    "load_cases",
    "open_record",
    "run",
]
