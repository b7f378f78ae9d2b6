"""A stand-in ACP agent that writes whatever it is told to, right or wrong. It starts quickly.

Its arguments are a file, to which it adds each message that it gets, and JSON with the steps for
each method. The steps for a prompt are the prompt itself, as JSON.
"""

import json
import os
import subprocess
import sys

USUAL = {
    "initialize": [{"result": {"protocolVersion": 1}}],
    "session/new": [{"result": {"sessionId": "s"}}],
}


def write(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def read():
    line = sys.stdin.readline() or sys.exit()
    with open(sys.argv[1], "a") as log:
        log.write(line)
    return json.loads(line)


def play(step, id):
    match step:
        case {"sessionUpdate": _}:
            write(method="session/update", params={"sessionId": "s", "update": step})
        case {"ask": method, "params": params}:
            # The same id as the open request's, since each side numbers its own.
            write(id=id, method=method, params={"sessionId": "s", **params})
            while "method" in read():
                pass
        case {"until": method}:
            while read().get("method") != method:
                pass
        case {"print": text}:
            print(text, end="", flush=True)
        case {"shell": script}:
            subprocess.run(script, shell=True, stdin=subprocess.DEVNULL)
        case {"tell": names}:
            told = json.dumps([os.environ.get(name) for name in names] + sys.argv[3:])
            content = {"type": "text", "text": told}
            play({"sessionUpdate": "agent_message_chunk", "content": content}, id)
        case {"exit": last_words}:
            sys.exit(last_words)
        case _:
            write(id=id, **step)


if __name__ == "__main__":
    steps = USUAL | json.loads(sys.argv[2])
    while message := read():
        if message.get("method") == "session/prompt":
            steps["session/prompt"] = json.loads(message["params"]["prompt"][0]["text"])
        for step in steps.get(message.get("method"), []):
            play(step, message.get("id"))
