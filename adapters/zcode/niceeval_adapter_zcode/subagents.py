"""What is known of the subagents of one `send`. No I/O."""

from collections.abc import Mapping
from typing import Any

import attrs

from niceeval_core.extend import json_fields as fields


@attrs.define
class Subagents:
    """Each is known by the id of its own session. `counted` are those whose tokens are known.

    One in the background outlives the turn that started it, and its end starts a further turn.
    """

    started: set[str] = attrs.Factory(set)
    running: set[str] = attrs.Factory(set)
    counted: set[str] = attrs.Factory(set)
    any_in_background: bool = False

    def feed(self, payload: Mapping[str, Any]) -> None:
        """Takes the payload of any `session.updated` event."""
        child, status = fields.text(payload.get("childSessionId")), payload.get("status")
        if not (child and status):
            return
        if payload.get("background") or payload.get("taskKind") == "subagent":
            self.any_in_background = True
        if status == "running":
            self.started.add(child)
            self.running.add(child)
        else:
            self.running.discard(child)
