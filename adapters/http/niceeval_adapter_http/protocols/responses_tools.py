"""The Responses API's calls that its client must answer, and the form of each kind's answer."""

from typing import Any

import niceeval_core as ne
from niceeval_adapter_http.fields import Object, as_text, field

_SHELL_KEYS = {"stdout", "stderr", "exit_code"}


def is_for_client(call: Object) -> bool:
    match call["type"]:
        case "shell_call":
            # A command that was meant for the server's container must never run here.
            return field(call, "environment", dict).get("type") in (None, "local")
        case "tool_search_call":
            return call.get("execution") == "client"
        case "function_call" | "custom_tool_call" | "local_shell_call" | "apply_patch_call":
            return True
    return False


def output_item(call: Object, output: Any, has_failed: bool) -> Object:
    """The item that answers `call` with what a function returned, or else with why it failed."""
    item = {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": as_text(output)}
    if call.get("caller"):  # the program that made the call, and waits for it
        item["caller"] = call["caller"]
    match call["type"]:
        case "shell_call":
            results = {"stderr": as_text(output), "exit_code": 1} if has_failed else output
            each_command = results if isinstance(results, list) else [results]
            item["output"] = [_command_result(result) for result in each_command]
            if limit := field(call, "action", dict).get("max_output_length"):
                item["max_output_length"] = limit
        case "apply_patch_call":
            says_failed = isinstance(output, dict) and output.get("status") == "failed"
            item["status"] = "failed" if has_failed or says_failed else "completed"
        case "tool_search_call":
            del item["output"]
            tools = [] if has_failed else output
            item |= {"type": "tool_search_output", "execution": "client", "tools": tools}
    return item


def _command_result(result: Any) -> Object:
    if isinstance(result, str):
        result = {"stdout": result}
    # Under another name, such as `returncode`, a failure would pass for a success.
    is_known = isinstance(result, dict) and result.keys() <= _SHELL_KEYS
    if not is_known or type(result.get("exit_code", 0)) is not int:
        raise ne.ConfigError(
            where="",
            cause="http adapter: tools['shell'] did not return a command's result",
            fix="return text, a dict of stdout, stderr and a whole exit_code, or a list of those",
        )
    return {
        "stdout": as_text(result.get("stdout") or ""),
        "stderr": as_text(result.get("stderr") or ""),
        "outcome": {"type": "exit", "exit_code": result.get("exit_code", 0)},
    }
