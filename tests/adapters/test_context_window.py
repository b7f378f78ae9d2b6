"""Each package that reads a server's error itself stops at a full context, and at nothing else."""

import json

import pytest

from niceeval_adapter_bub import failures as bub
from niceeval_adapter_codex import failures as codex
from niceeval_gateway.requests import Fault

LLAMA_CPP = "request (9010 tokens) exceeds the available context size (8192 tokens)"
ERRORS = [
    (400, LLAMA_CPP, "stopped"),
    (400, "The input token count (5000) exceeds the maximum allowed (4096).", "stopped"),
    (413, "Please reduce the length of the messages or completion.", "stopped"),
    (400, "Range of input length should be [1, 30720]", "stopped"),
    (500, LLAMA_CPP, "failed"),
    (429, "Too many tokens. Please reduce the length of the messages.", "failed"),
    (400, "max_tokens (16384) exceeds the context window", "failed"),
    (400, "'max_tokens' is too large: 16384. The maximum context length is 8192", "failed"),
]


def turn_of_bub(status, body):
    return bub.ended_badly("", f"Error code: {status} - {body}")


def turn_of_codex(status, body):
    before = "" if status == 400 else f"unexpected status {status} Error: "
    return codex.ended_badly("", before + json.dumps(body))


@pytest.mark.parametrize("turn_of", [turn_of_bub, turn_of_codex])
@pytest.mark.parametrize(("status", "message", "expected"), ERRORS)
def test_a_cli_is_graded_only_if_its_own_prompt_was_too_long(turn_of, status, message, expected):
    assert turn_of(status, {"error": {"message": message}}).status == expected


@pytest.mark.parametrize(("status", "message", "expected"), ERRORS)
def test_the_gateway_takes_the_same_errors_for_the_agents_own_limit(status, message, expected):
    assert Fault(message=message, status=status).is_full_context == (expected == "stopped")
