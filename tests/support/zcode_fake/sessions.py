"""A conversation, in either mode."""

import os
import threading

from . import home, rig

_STORED = ("folder", "mode", "selection", "messages", "history")
_ONE_WRITER = threading.Lock()


class Session:
    """`settings` are the params of a create or, with a `sessionId`, of a resume."""

    def __init__(self, config, settings):
        self.id = settings.get("sessionId") or rig.new_id("sess")
        self.mode, self.selection = settings.get("mode", "build"), settings.get("model")
        self.messages, self.history, self.events = [], [], []
        if "sessionId" in settings:
            vars(self).update(home.load(self.id))
        if "workspace" in settings:
            self.folder = settings["workspace"]["workspacePath"]
        if not os.path.isdir(self.folder):
            raise rig.RpcError(-32603, f"No such workspace: {self.folder}")
        self.model = config.choose(self.selection)
        self.levels = ["low", "high", "max"] if self.model[2].startswith("GLM-5") else []
        self.level = self.turn = None
        self.set_level(settings.get("thoughtLevel"))
        self.denied = settings.get("toolDenylist", [])
        self.config, self.subagents, self.subagents_turn, self.is_closed = config, [], None, False
        self.publish = self.publish_childs = lambda envelope: None
        self.ask = lambda method, params, aborted: None

    def child(self):
        settings = {"mode": self.mode, "model": self.selection, "thoughtLevel": self.level}
        return Session(self.config, settings | {"workspace": {"workspacePath": self.folder}})

    def close(self):
        """Unlike a stop, this ends a subagent too."""
        self.is_closed, self.publish = True, lambda envelope: None
        for turn in filter(None, (self.turn, self.subagents_turn)):
            turn.abort()

    def set_level(self, level):
        """A level that the model lacks is skipped in silence."""
        self.level = level if level in self.levels else self.level

    def add(self, role, parts, **info):
        info = {"role": role, "messageId": rig.new_id("msg"), **info}
        self.messages.append({"info": info, "parts": parts})
        return info["messageId"]

    def emit(self, kind, payload, turn_id):
        envelope = {"type": kind, "payload": payload, "sessionId": self.id, "turnId": turn_id}
        envelope |= {"seq": len(self.events) + 1, "eventId": rig.new_id("evt")}
        self.events.append(envelope | {"timestamp": home.now()})
        self.publish(self.events[-1])

    def save(self):
        with _ONE_WRITER:
            home.save(self.id, {name: getattr(self, name) for name in _STORED})
            if not rig.fault("no_database"):
                home.save_rows(self.id, self.messages)

    def projection(self):
        return {"status": "running" if self.turn else "idle", "backgroundJobs": []}

    def snapshot(self, limit=None):
        available = [{"value": each, "label": each.title()} for each in self.levels]
        level = {"enabled": bool(available), "available": available}
        return {
            "protocol": {"name": "ZCode Protocol", "version": 1},
            "session": {"sessionId": self.id, "mode": self.mode},
            "settings": {"thoughtLevel": level | ({"current": self.level} if self.level else {})},
            "projection": {"sessionId": "unknown", **self.projection()},
            "runtime": {},
            "messages": self.messages[-(limit or 0) :],
        }
