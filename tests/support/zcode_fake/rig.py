"""The files beside the launcher: `faults.json`, which is read at every use, and `log.jsonl`."""

import json
import os
import sys

FOLDER = os.path.dirname(os.path.realpath(sys.argv[0]))


def fault(name, default=None):
    with open(f"{FOLDER}/faults.json") as file:
        return json.load(file).get(name, default)


def is_old():
    return fault("generation") == "old"


def claim(name, times):
    """True for the first `times` callers, across all processes. None is no limit."""
    for number in range(times or 0):
        try:
            os.close(os.open(f"{FOLDER}/used-{name}-{number}", os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            continue
        return True
    return times is None


def log(**entry):
    with open(f"{FOLDER}/log.jsonl", "ab", buffering=0) as file:
        file.write(json.dumps({"pid": os.getpid(), **entry}).encode() + b"\n")


def new_id(prefix):
    return f"{prefix}_{os.urandom(8).hex()}"


def die(message, code=1):
    print(message, file=sys.stderr, flush=True)
    os._exit(code)


class RpcError(Exception):
    def __init__(self, code, message, data=None):
        super().__init__(message)
        self.body = {"code": code, "message": message} | ({"data": data} if data else {})
