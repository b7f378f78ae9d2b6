"""The server's standard output, and the requests that it makes of its client."""

import itertools
import json
import sys
import threading
import time

from . import rig, schemas


class Wire:
    def __init__(self):
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        self._waiting = {}

    def write(self, frame):
        line = frame if isinstance(frame, str) else json.dumps(frame, ensure_ascii=False)
        with self._lock:
            try:
                sys.stdout.buffer.write(line.encode() + b"\n")
                sys.stdout.buffer.flush()
            except OSError:
                if not rig.fault("outlives_stdin"):
                    rig.die("EPIPE")

    def notify(self, method, params):
        self.write({"method": method, "params": params})

    def answered(self, frame):
        if waiting := self._waiting.pop(frame["id"], None):
            waiting(frame)

    def ask(self, method, params, aborted=None):
        """The result, or None after -32601. With `aborted`, it repeats until that is set."""
        replies, arrived = [], threading.Event()
        pause = 1 if aborted else 15
        copies = 2 if aborted and rig.fault("repeat_at_once") else 1
        while not replies:
            for name in [f"server-{next(self._numbers)}" for _ in range(copies)]:
                self._waiting[name] = lambda frame: (replies.append(frame), arrived.set())
                self.write({"id": name, "method": method, "params": params})
            again = time.monotonic() + pause
            while not arrived.wait(0.05) and time.monotonic() < again:
                if aborted and aborted.is_set():
                    return None
            if not (replies or aborted):
                raise rig.RpcError(-32022, f"Client request timed out: {method}")
            pause = min(pause * 2, 10)
        reply = replies[0]
        if reply.get("error", {}).get("code") == -32601:
            return None
        if found := schemas.problems(reply.get("result"), schemas.REPLIES[method]):
            rig.log(refused=found)
            raise rig.RpcError(-32603, f"Invalid reply to {method}: {found}")
        return reply["result"]
