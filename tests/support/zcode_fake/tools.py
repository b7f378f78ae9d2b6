"""The tools: Bash, and AskUserQuestion."""

import contextlib
import os
import signal
import subprocess

NAMES = ("Bash", "AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "WebSearch")


def bash(command, folder, on_abort):
    """The command stays in the CLI's process group."""
    with subprocess.Popen(
        ["sh", "-c", command],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        on_abort(lambda: process.poll() is None and _kill_tree(process.pid))
        output = process.stdout.read().decode(errors="replace")
    code = process.returncode
    return code == 0, f"Exit code {code}\n{output}" if code else output


def _kill_tree(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        for other in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{other}/stat") as file:
                if int(file.read().rpartition(")")[2].split()[1]) == pid:
                    _kill_tree(int(other))
        os.kill(pid, signal.SIGKILL)


def permission_request(call):
    options = [
        {"optionId": kind, "kind": kind, "name": word.title(), "response": {"decision": word}}
        for kind, word in (("allow_once", "allow"), ("deny", "deny"))
    ]
    why = {"reason": "This command needs approval", "riskLevel": "medium"}
    return {"input": call["input"], "options": options, **why}


def input_request(call):
    def options(question):
        return [{"value": each["label"], "label": each["label"]} for each in question["options"]]

    return {"questions": [each | {"options": options(each)} for each in call["input"]["questions"]]}
