"""What the tools do, and what they ask of the client."""

import contextlib
import os
import signal
import subprocess

NAMES = ("Agent", "Bash", "AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "Skill", "WebSearch")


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
    return f"Exit code {code}\n{output}".strip() if code else output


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


def answers(call, content):
    """By question. A lone `answer` counts only where there is one question."""
    asked = [each["question"] for each in call["input"]["questions"]]
    lone = content.get("answer") if len(asked) == 1 else None
    found = {
        question: content.get("answers", {}).get(question, content.get(f"answer_{number}", lone))
        for number, question in enumerate(asked)
    }
    return {question: answer for question, answer in found.items() if answer}


def plan_request():
    options = [{"value": "approve", "label": "Approve"}]
    return {"questions": [{"question": "Is the plan good?", "header": "Plan", "options": options}]}


def input_request(call):
    def options(question):
        return [{"value": each["label"], "label": each["label"]} for each in question["options"]]

    return {"questions": [each | {"options": options(each)} for each in call["input"]["questions"]]}
