"""The bodies of OTLP/HTTP trace requests and responses, in JSON and in protobuf."""

import base64
import gzip
import io
import json
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from niceeval_core.extend import secret_values

JSON = "application/json"
PROTOBUF = "application/x-protobuf"
MOST_BYTES = 16 * 2**20
MOST_SPANS = 20_000
_MOST_JSON_OBJECTS = 500_000
_MOST_ATTRIBUTES = 16
_LONGEST_TEXT = 300
# A record is made to be shared, and CLIs put the account's email address here.
_PERSONAL = ("user.", "enduser.")
_SCALARS = ("string_value", "bool_value", "int_value", "double_value")


class Refusal(Exception):
    """A request that is not taken, with the HTTP status to answer."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Span(NamedTuple):
    """A span as it arrived. Ids are hexadecimal, and `started_at` is in Unix seconds."""

    trace_id: str
    id: str
    parent: str | None
    name: str
    started_at: float
    seconds: float
    failed: bool
    attributes: dict[str, Any]


def too_large() -> Refusal:
    return Refusal(413, f"a body is at most {MOST_BYTES // 2**20} MiB")


def decode(body: bytes, media_type: str, encoding: str) -> tuple[list[Span], int]:
    """The spans of a request, and how many more it had that lack an id or a start."""
    from google.protobuf import json_format
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    if media_type not in (JSON, PROTOBUF):
        raise Refusal(415, f"the content type must be {JSON} or {PROTOBUF}")
    if encoding not in ("", "identity", "gzip"):
        raise Refusal(415, "the only content encoding is gzip")
    data = TracesData()  # the same fields as an export request
    try:
        body = _gunzip(body) if encoding == "gzip" else body
        if media_type == JSON:
            json_format.ParseDict(_load_json(body), data, ignore_unknown_fields=True)
        else:
            data.ParseFromString(body)
    except Refusal:
        raise
    except Exception:  # protobuf's JSON parser lets many kinds through, even SystemError
        # The parsers quote the body, cut short, which could leave part of a secret.
        raise Refusal(400, f"the body is not an OTLP trace request in {media_type}") from None
    spans, count = [], 0
    for resource in data.resource_spans:
        for scope in resource.scope_spans:
            if (count := count + len(scope.spans)) > MOST_SPANS:
                raise Refusal(413, f"a request holds at most {MOST_SPANS:,} spans")
            spans += [_span(span) for span in scope.spans if _is_whole(span)]
    return spans, count - len(spans)


def accepted(media_type: str, rejected: int) -> bytes:
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    response = ExportTraceServiceResponse()
    if rejected:
        response.partial_success.rejected_spans = rejected
        response.partial_success.error_message = "malformed, too many, or of no running attempt"
    if media_type == PROTOBUF:
        return bytes(response.SerializeToString())
    from google.protobuf.json_format import MessageToJson

    return str(MessageToJson(response, indent=None)).encode()


def refused(media_type: str, reason: str) -> tuple[str, bytes]:
    """The media type and the body of a refusal, which OTLP wants as a `google.rpc.Status`."""
    from opentelemetry.proto.trace.v1.trace_pb2 import Status

    if media_type == JSON:
        return JSON, json.dumps({"message": reason}).encode()
    # A span's status has its message in the same field, and that saves a dependency.
    return PROTOBUF, bytes(Status(message=reason).SerializeToString())


def _gunzip(body: bytes) -> bytes:
    plain = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MOST_BYTES + 1)
    if len(plain) > MOST_BYTES:
        raise too_large()
    return plain


def _load_json(body: bytes) -> dict[str, Any]:
    count = 0

    def as_protobuf_has_it(fields: dict[str, Any]) -> dict[str, Any]:
        nonlocal count
        if (count := count + 1) > _MOST_JSON_OBJECTS:
            raise Refusal(413, f"a request holds at most {_MOST_JSON_OBJECTS:,} JSON objects")
        for key, value in fields.items():
            if not isinstance(value, str):
                continue
            if key in ("traceId", "spanId", "parentSpanId"):
                fields[key] = base64.b64encode(bytes.fromhex(value)).decode()
            elif not value.isascii():
                # JavaScript cuts text in the middle of a character, which would fail the batch.
                fields[key] = value.encode(errors="replace").decode()
        return fields

    document = json.loads(body, object_hook=as_protobuf_has_it)
    if not isinstance(document, dict):
        raise ValueError
    return document


def _is_whole(span: Any) -> bool:
    return len(span.trace_id) == 16 and len(span.span_id) == 8 and span.start_time_unix_nano > 0


def _span(span: Any) -> Span:
    parent = span.parent_span_id
    return Span(
        trace_id=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=parent.hex() if len(parent) == 8 and any(parent) else None,
        name=_whole_or_nothing(span.name),
        started_at=span.start_time_unix_nano / 1e9,
        seconds=max(0, span.end_time_unix_nano - span.start_time_unix_nano) / 1e9,
        failed=span.status.code == span.status.STATUS_CODE_ERROR,
        attributes=_attributes(span.attributes),
    )


def _attributes(pairs: Iterable[Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for pair in sorted(pairs, key=lambda pair: not pair.key.startswith("gen_ai.")):
        key, kind = pair.key, pair.value.WhichOneof("value")
        if kind not in _SCALARS or key.startswith(_PERSONAL) or len(key) > _LONGEST_TEXT:
            continue
        value = getattr(pair.value, kind)
        if isinstance(value, str):
            value = _whole_or_nothing(value)
            if any(secret_values({key.replace(".", "_"): value})):
                continue
        elif not math.isfinite(value):
            value = str(value)
        kept[key] = value
        if len(kept) == _MOST_ATTRIBUTES:
            break
    return kept


def _whole_or_nothing(text: str) -> str:
    # A secret that a cut went through would no longer be recognised and redacted.
    return text if len(text) <= _LONGEST_TEXT else f"[{len(text):,} characters]"
