"""A subagent: a session of its own, whose end starts a further turn of its parent.

It always does its work after the turn that launched it has ended, which is the hardest order.
"""

from . import rig

_MIRRORED = ("tool.updated", "permission.resolved")


class Subagent:
    def __init__(self, call):
        self.launched_in, self.prompt, parent = call.turn, call.input["prompt"], call.session
        self.session = parent.child()
        self.about = {"agentId": rig.new_id("agent"), "childSessionId": self.session.id}
        self.about |= {"parentToolCallId": call.id, "background": True}
        self.session.publish = self._forward
        self.session.ask = lambda method, params, aborted: parent.ask(
            method, params | {"origin": self.about}, aborted
        )
        self._inputs = {}
        self.report("running")

    def report(self, status):
        self.launched_in.emit("session.updated", self.about | {"status": status})

    def _forward(self, envelope):
        self.launched_in.session.publish_childs(envelope)
        payload = envelope["payload"]
        if payload.get("kind") == "tool_call":
            self._inputs[payload["toolCallId"]] = payload["input"]
        if envelope["type"] not in _MIRRORED or not (call := payload.get("toolCallId")):
            return
        mirrored = payload | {"toolCallId": f"tool_subagent_{self.about['agentId']}_{call}"}
        if envelope["type"] == "tool.updated":
            mirrored |= self.about | {"source": "subagent"}
        if payload.get("kind") == "scheduled":
            mirrored["input"] = self._inputs[call]
        self.launched_in.emit(envelope["type"], mirrored)
