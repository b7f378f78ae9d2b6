"""One attempt with its evidence, as `show @LOCATOR --json` gives it."""

from niceeval_core.model.attempts import AttemptResult, Evidence
from niceeval_core.model.values import Json
from niceeval_core.output.json import documents
from niceeval_core.record.codec import Encoder
from niceeval_core.text.diffs import changes_in, diff_lines
from niceeval_core.text.redaction import Redactor


def attempt_document(result: AttemptResult, evidence: Evidence) -> dict[str, Json]:
    plain = Encoder(Redactor(), sparse=False).document
    turns = list(enumerate(evidence.exchanges))
    return {
        **documents.result_document(result),
        "startedAt": result.started_at,
        "checks": [documents.check_document(check) for check in evidence.checks],
        "turns": [
            {
                "session": turn.request.session,
                "prompt": turn.request.prompt,
                "responses": turn.request.responses,
                "status": turn.status,
                "message": turn.message,
                "data": turn.data,
                "error": turn.error,
                "usage": documents.usage_document(turn.usage),
            }
            for _index, turn in turns
        ],
        "events": [
            {"type": event.type, "turn": index, **plain(event)}
            for index, turn in turns
            for event in turn.events
        ],
        "changes": [
            {"path": change.path, "status": change.status, "diff": "\n".join(diff_lines(change))}
            for change in changes_in(evidence.exchanges)
        ],
        "commands": [plain(command) for command in evidence.commands],
        "timing": [
            {
                "phase": span.phase,
                "detail": span.detail,
                "startMs": documents.milliseconds(span.start),
                "durationMs": documents.milliseconds(span.seconds),
                "depth": span.depth,
            }
            for span in sorted(evidence.spans, key=lambda span: (span.start, span.depth))
        ],
        "spans": [
            {
                "turn": span.turn,
                "name": traced.name,
                "id": traced.id,
                "parent": traced.parent,
                "startMs": documents.milliseconds(span.start + traced.start),
                "durationMs": documents.milliseconds(traced.seconds),
                "failed": traced.failed,
                "attributes": traced.attributes,
            }
            for span in evidence.spans
            for traced in span.trace
        ],
        "installed": evidence.installed,
        "diagnostics": [documents.diagnostic_document(each) for each in evidence.diagnostics],
    }
