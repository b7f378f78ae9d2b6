"""Writing a mined task as a folder, in SWE-bench's shape."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

import yaml

from niceeval_coding.mining.history import Candidate, Commit
from niceeval_coding.mining.recipe import Recipe
from niceeval_coding.mining.statements import warnings_about
from niceeval_coding.mining.validation import Tests
from niceeval_coding.tasks import layout
from niceeval_coding.tasks.reading import read_settings

MODEL_WRITTEN = "model-written"
_LONGEST_SLUG = 32


def name_for(commit: Commit) -> str:
    """The hash comes first, so that the order of the names says nothing about the tasks."""
    slug = "-".join(re.findall(r"[a-z0-9]+", commit.subject.lower()))
    if len(slug) > _LONGEST_SLUG:
        slug = slug[: _LONGEST_SLUG + 1].rpartition("-")[0]
    return f"{commit.hash[:8]}-{slug}".rstrip("-")


def write_task(
    folder: Path, recipe: Recipe, candidate: Candidate, tests: Tests, statement: str
) -> None:
    """The folder appears whole or not at all."""
    commit = candidate.commit
    settings = {
        "instance_id": folder.name,
        "repo": recipe.repo,
        "base_commit": commit.parents[0],
        "fix_commit": commit.hash,
        "created_at": commit.date,
        "sandbox": recipe.sandbox,
        "image": recipe.image,
        "dockerfile": recipe.dockerfile,
        "setup": recipe.setup,
        "test_timeout": recipe.test_timeout,
        "only_named_tests": True,
        "new_modules": candidate.new_modules,
        "flaky": tests.flaky,
        "warnings": warnings_about(statement, candidate),
    }
    # Discovery passes over a hidden folder.
    draft = folder.with_name(f".{folder.name}")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    _write_settings(draft, settings)
    _write(draft / layout.STATEMENT, statement)
    _write(draft / layout.SCRIPT, f"#!/bin/bash\n{recipe.test}")
    (draft / layout.FIX).write_bytes(candidate.fix.content)
    (draft / layout.TEST_PATCH).write_bytes(candidate.tests.content)
    write_tests(draft, tests)
    draft.rename(folder)


def write_tests(folder: Path, tests: Tests) -> None:
    names = {"FAIL_TO_PASS": tests.fail_to_pass, "PASS_TO_PASS": tests.pass_to_pass}
    _write(folder / layout.TESTS, json.dumps(names, indent=2))


def replace_statement(folder: Path, candidate: Candidate, statement: str, model: str) -> None:
    """The mark goes first, so that no model's text is ever there without it."""
    settings = read_settings(folder)
    settings["tags"] = list(dict.fromkeys([*settings.get("tags", ()), MODEL_WRITTEN]))
    settings["statement_by"] = f"{MODEL_WRITTEN}, by {model}"
    settings["warnings"] = warnings_about(statement, candidate)
    _write_settings(folder, settings)
    _write(folder / layout.STATEMENT, statement)


def _write_settings(folder: Path, settings: dict[str, Any]) -> None:
    given = {name: value for name, value in settings.items() if value}
    text = yaml.safe_dump(given, sort_keys=False, allow_unicode=True, width=200)
    _write(folder / layout.SETTINGS, text.rstrip())


def _write(file: Path, text: str) -> None:
    draft = file.with_name(f".{file.name}")
    draft.write_text(f"{text}\n", encoding="utf-8")
    os.replace(draft, file)
