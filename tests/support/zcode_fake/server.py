"""`zcode app-server`."""

import collections
import json
import os
import sys
import threading
import time

from . import context, home, rig, schemas
from .sessions import Session
from .turns import Turn, further_turns
from .wire import Wire

_SKIP_THE_QUEUE = ("session/stop", "v4/command")
_ID_OF = {-32700: "parse-error", -32600: "invalid-message"}


def _in_background(function, *args):
    def run():
        try:
            function(*args)
        except Exception as error:
            rig.die(f"Uncaught {error!r}")

    threading.Thread(target=run, daemon=True).start()


class Server:
    def __init__(self):
        self.config, self.wire, self.old = home.Config(), Wire(), rig.is_old()
        self.schemas, self.sessions, self.probes = schemas.requests(self.old), {}, set()
        self._queue, self._queued = collections.deque(), threading.Semaphore(0)

    def serve(self):
        self.wire.write("(node) ExperimentalWarning: this line is not JSON")
        self.wire.notify("process/resourceSample" if self.old else "startup/storageState", {})
        _in_background(self._work)
        for line in sys.stdin.buffer:
            self._receive(line)
        if rig.fault("outlives_stdin"):
            threading.Event().wait(300)
        for session in list(self.sessions.values()):
            session.close()
        os._exit(0)

    def _receive(self, line):
        try:
            # The CLI decodes each chunk alone, so only ASCII is safe.
            frame = json.loads(line.decode("ascii"))
        except ValueError:
            self._refuse(None, rig.RpcError(-32700, "Parse error"), ["not ASCII JSON"])
            return
        rig.log(frame=frame)
        if found := schemas.problems(frame, schemas.ENVELOPE):
            self._refuse(None, rig.RpcError(-32600, "Invalid message"), found)
        elif "method" not in frame:
            self.wire.answered(frame)
        elif "id" in frame and frame["method"] in _SKIP_THE_QUEUE:
            self._answer(frame)
        elif "id" in frame:
            self._queue.append(frame)
            self._queued.release()

    def _work(self):
        while self._queued.acquire():
            self._answer(self._queue.popleft())

    def _refuse(self, name, error, problems=None):
        if problems:
            rig.log(refused=problems)
        self.wire.write({"id": _ID_OF.get(error.body["code"], name), "error": error.body})

    def _answer(self, frame):
        name, method, params = frame["id"], frame["method"], frame.get("params", {})
        if method not in self.schemas:
            return self._refuse(name, rig.RpcError(-32601, "Method not found"), [method])
        if found := schemas.problems(params, self.schemas[method]):
            return self._refuse(name, rig.RpcError(-32602, "Invalid params", found), found)
        try:
            if not self._is_swallowed(method, params):
                result = getattr(self, "_" + method.partition("/")[2].lower())(params)
                self.wire.write({"id": name, "result": result})
        except rig.RpcError as error:
            self._refuse(name, error)

    def _is_swallowed(self, method, params):
        """Raises a planted error. One with no code is a request that gets no answer."""
        folder = params.get("workspace", {}).get("workspacePath")
        is_probe = folder == home.HOME or params.get("sessionId") in self.probes
        for number, each in enumerate(rig.fault("errors", [])):
            if each["method"] != method or each.get("probe", False) != is_probe:
                continue
            if each.get("content", "") not in params.get("content", ""):
                continue
            if rig.claim(number, each.get("times")):
                if each["code"] == -32004:
                    self.sessions.pop(params.get("sessionId"), None)
                if each["code"] is None:
                    return True
                raise rig.RpcError(each["code"], each["message"], each.get("data"))
        return False

    def _session(self, params):
        if params["sessionId"] not in self.sessions:
            raise rig.RpcError(-32004, "Session is not active")
        return self.sessions[params["sessionId"]]

    def _preferences(self, session, scope):
        params = {"sessionId": session.id, "scope": scope}
        self.wire.ask("session/requestRuntimePreferences", params)

    def _create(self, params):
        session = Session(self.config, params)
        self._preferences(session, "runtime-materialization")
        if not self.old:
            self.wire.ask("interaction/requestCredentialCipher", {"requestId": rig.new_id("req")})
        session.ask = lambda method, more, aborted: self.wire.ask(
            method, {"requestId": rig.new_id("req"), "sessionId": session.id, **more}, aborted
        )
        self.sessions[session.id] = session
        if session.folder == home.HOME:
            self.probes.add(session.id)
        return session.snapshot()

    _resume = _create

    def _subscribe(self, params):
        session, kind = self._session(params), {"deliveryKind": params["deliveryKind"]}
        session.publish = lambda envelope: self.wire.notify("session/event", envelope | kind)
        result = {"sessionId": session.id, "eventSeq": len(session.events), "events": []}
        return result | ({"snapshot": session.snapshot()} if params.get("includeSnapshot") else {})

    def _send(self, params):
        session = self._session(params)
        if session.turn:
            raise rig.RpcError(-32010, "A prompt is already running")
        if not session.events:
            self._preferences(session, "user-execution")
        self._state(session, "prompt_started")
        if rig.fault("refuse_prompt"):
            self._state(session, "prompt_failed")
        else:
            denied = params.get("toolDenylist", ())
            session.turn = Turn(session, params["content"], params.get("inputId"), denied)
            self._telemetry(session.turn, "turn.started")
            session.turn.begin()
            if rig.fault("answer_late"):
                self._play(session.turn)
            else:
                _in_background(self._play, session.turn)
        return {"sessionId": session.id, "accepted": True, "stateRevision": len(session.events)}

    def _play(self, turn):
        self._play_one(turn)
        for further in further_turns(turn.session):
            self._play_one(further)
        while rig.fault("keeps_reporting") and not turn.session.is_closed:
            turn.emit("session.updated", {"taskKind": "bash", "status": "running"})
            time.sleep(0.01)

    def _play_one(self, turn):
        session = turn.session
        if rig.fault("release_early"):
            self._state(session, "prompt_completed")
        turn.run()
        kind, payload = turn.ending()
        frames = rig.fault("terminal_frames", ["telemetry", "event", "state"])
        if self.sessions.get(session.id) is not session:
            return
        session.turn = None
        if "telemetry" in frames:
            status = {"success": "success", "cancelled": "interrupted"}
            verdict = {"status": status.get(payload.get("resultType"), "failed")}
            verdict |= {"errorMessage": str(turn.error)} if turn.error else {}
            verdict |= {"errorCode": turn.error.code} if turn.error and turn.error.code else {}
            self._telemetry(turn, "turn.terminal", **verdict)
        if "event" in frames:
            turn.emit(kind, payload)
        if "state" in frames:
            self._state(session, "prompt_failed" if turn.error else "prompt_completed")

    def _telemetry(self, turn, kind, **more):
        about = {"sessionId": turn.session.id, "turnId": turn.id}
        about["eventSeq"] = len(turn.session.events)
        self.wire.notify("v4/telemetry/event", {"kind": kind, **about, **more})

    def _state(self, session, reason):
        about = {"type": "state.updated", "scope": "session", "sessionId": session.id}
        change = {"revision": len(session.events), "patch": {}, "reason": reason}
        self.wire.notify("state.updated", about | change)

    def _read(self, params):
        return self._session(params).snapshot(params.get("messageLimit"))

    def _list(self, params):
        servers = params.get("mcpServers", [])
        return {"statuses": {each["name"]: context.mcp_status(each) for each in servers}}

    def _messages(self, params):
        """Only a forward read reaches a session that is not active, such as a subagent's."""
        if params.get("direction") == "forward":
            return {"messages": home.load(params["sessionId"])["messages"]}
        return {"messages": self._session(params).messages}

    def _events(self, params):
        later = self._session(params).events[params.get("afterSeq", 0) :]
        return {"events": later[: params.get("limit")]}

    def _setthoughtlevel(self, params):
        self._session(params).set_level(params["thoughtLevel"])
        return self._session(params).snapshot()

    def _stop(self, params):
        session = self.sessions.get(params["sessionId"])
        if session and (turn := session.turn) and not rig.fault("ignore_stop"):
            turn.abort()
        return {}

    _command = _stop

    def _close(self, params):
        session = self._session(params)
        del self.sessions[session.id]
        session.close()
        return {"closed": True}
