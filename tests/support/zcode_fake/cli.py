"""The command line, and the mode with one process for each turn."""

import json
import os
import signal
import stat
import sys

from . import context, home, rig, schemas
from .server import Server
from .sessions import Session
from .turns import Turn, further_turns

_SWITCHES = ("app-server", "skills", "list", "--stdio", "--json", "--version")
_VALUED = ("--cwd", "--mode", "--disallowed-tools", "--resume", "--prompt")


def main():
    rig.log(argv=sys.argv[1:], home=home.HOME, variables=sorted(os.environ))
    deaf = rig.fault("ignore_sigterm")
    signal.signal(signal.SIGTERM, lambda *_: deaf or os._exit(143))
    options = _parse(iter(sys.argv[1:]))
    if "--version" in options:
        print("0.16.5" if rig.is_old() else "4.0.0")
    elif "skills" in options and rig.is_old():
        rig.die("Unknown command: skills")
    elif "skills" in options:
        _print(context.skills(options.get("--cwd", os.getcwd())), indent=2)
    elif "app-server" not in options:
        try:
            _spawn(options)
        except rig.RpcError as error:
            rig.die(f"Error: {error}")
    elif rig.fault("no_server"):
        rig.die("Unknown command: app-server")
    else:
        Server().serve()


def _parse(words):
    options = {}
    valued = _VALUED if rig.is_old() else (*_VALUED, "--output-format")
    for word in words:
        name, joined, value = word.partition("=")
        if word in _SWITCHES:
            options[word] = True
        elif name not in valued:
            rig.die(f"Unknown option '{name}'")
        else:
            options[name] = value if joined else next(words, "-")
            if not joined and options[name].startswith("-"):
                rig.die(f"Option '{name}' argument is ambiguous or missing")
    return options


def _spawn(options):
    prompt, mode = options.get("--prompt", ""), options.get("--mode", "build")
    if not stat.S_ISCHR(os.fstat(0).st_mode):
        sys.stdin.buffer.read()
    if not prompt.strip() or mode not in schemas.MODES:
        rig.die("A prompt and a known mode are required")
    if prompt.startswith("/"):
        rig.die(f"Unknown command: {prompt.split()[0]}")
    settings = {
        "workspace": {"workspacePath": options.get("--cwd", os.getcwd())},
        "mode": mode,
        "thoughtLevel": "high",
        "toolDenylist": options.get("--disallowed-tools", "").split(","),
    }
    settings |= {"sessionId": options["--resume"]} if "--resume" in options else {}
    session = Session(home.Config(), settings)
    streams = options.get("--output-format") == "stream-json"
    if streams:
        session.publish = session.publish_childs = _print
    turn = Turn(session, prompt)
    turn.begin()
    turn.run()
    turn.emit(*turn.ending())
    if turn.error:
        rig.die(f"Error: {turn.error}")
    response = turn.response
    for further in further_turns(session):
        further.run()
        further.emit(*further.ending())
        response = further.response or response
    # The usage is the first turn's alone, and a later turn that fails does not fail the command.
    summary = {"sessionId": session.id, "traceId": rig.new_id("trace"), "turnId": turn.id}
    summary |= {"response": response, "usage": turn.usage()}
    summary |= {"eventCount": len(session.events), "projection": session.projection()}
    if streams:
        _print({"type": "result", **summary})
    elif "--json" in options:
        _print(summary, indent=2)
    else:
        print(response)


def _print(value, indent=None):
    sys.stdout.buffer.write(json.dumps(value, ensure_ascii=False, indent=indent).encode() + b"\n")
    sys.stdout.buffer.flush()
