"""A public name is kept for ever, so adding or removing one must be deliberate."""

import subprocess
import sys
import tomllib
from importlib import import_module

import pytest

from support.projects import CHECKOUT

PUBLIC = {
    "niceeval_core": """
        AgentContext Check CommandAgent Compaction ConfigError Context ContextInjected
        ErrorReported EvalFatalError Experiment ExperimentFatalError Failure FailureClass Grade
        Group InputRequested Layer Message Sandbox Session SkillLoaded Thinking ToolCall
        ToolResult Trial Turn TurnResult Usage agent evaluation get_adapter get_classifier
        get_reporter get_sandbox load_cases open_record run
    """,
    "niceeval_core.expect": """
        Matcher command conforms equals excludes has has_sections includes includes_url measure
        mentions_path pattern satisfies similarity succeeded
    """,
    "niceeval_core.extend": """
        CliAgent CliChannel CliHome is_out_of_credit json_fields
        Agent AgentSession AsyncioLoop AttemptFinished AttemptProgressed AttemptResult
        AttemptStarted Capabilities Classifier CommandResult Diagnosed Diagnostic Event Grader
        Installer
        Planned Process ProvidedSandbox Receipt RemoteExec RemoteSandbox Reporter
        RunEvent SandboxError SandboxInfo SandboxLostError SandboxProvider SandboxSpec Send
        Skills TreatmentError attach_files communicate context_files read_lines secret_values
        TraceSpan TurnTrace untimed
        diff_lines format_duration headline money printable span_tree verdict_word
        Chosen language selection_options translator
    """,
    "niceeval_core.reports": """
        Attempt AttemptList Bar BarChart Block Cell Checks Conversation Diff EmptySlot Figure
        Matrix Page Point Report Run Scatter Selection Table Text Timeline attempt comparison run
        standard summarize
    """,
    "niceeval_adapter_bub": """
        Bub
    """,
    "niceeval_adapter_claude_code": """
        ClaudeCode
    """,
    "niceeval_adapter_codex": """
        Codex
    """,
    "niceeval_adapter_http": """
        HttpAgent
    """,
    "niceeval_adapter_zcode": """
        ZCode
    """,
    "niceeval_sandbox_docker": """
        DockerProvider
    """,
    "niceeval_sandbox_ray": """
        RayProvider
    """,
    "niceeval_sandbox_modal": """
        ModalProvider
    """,
    "niceeval_sandbox_e2b": """
        E2BProvider
    """,
    "niceeval_judge": """
        closed_qa factuality rubric summarizes
    """,
    "niceeval_otel": """
        Otel
    """,
    "niceeval_viewer": "",
    "niceeval_harbor": "load_tasks",
    "niceeval_testkit": """
        ADAPTER_CHECKS Call ContractError Conversation HttpError Queue Reply Request SANDBOX_CHECKS
        ScriptedModel Think
    """,
}
PLUGINS = {file.parent.name for file in CHECKOUT.glob("[!.]*/*/niceeval_*/__init__.py")}


@pytest.mark.parametrize("module", PUBLIC)
def test_the_public_names_are_exactly_these(module):
    assert sorted(import_module(module).__all__) == sorted(PUBLIC[module].split())


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_name_resolves_and_no_other_does(module):
    imported = import_module(module)

    assert [name for name in imported.__all__ if not hasattr(imported, name)] == []
    assert not hasattr(imported, "no_such_name")


def test_importing_the_public_modules_does_not_import_trio():
    core = ", ".join(module for module in PUBLIC if module.startswith("niceeval_core"))
    script = f"import sys, {core}; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "niceeval_core.extend" in loaded
    assert "trio" not in loaded


def test_every_package_has_its_names_pinned_here():
    assert {module.split(".")[0] for module in PUBLIC} == {"niceeval_core", *PLUGINS}


def test_every_package_is_under_the_import_contracts():
    linter = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["importlinter"]
    contracts = {contract["name"]: contract for contract in linter["contracts"]}

    assert set(linter["root_packages"]) == {"niceeval_core", *PLUGINS}
    assert set(contracts["The core imports no plugin"]["forbidden_modules"]) == PLUGINS
