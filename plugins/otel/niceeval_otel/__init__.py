"""Shows an agent's OpenTelemetry spans under the turn that they belong to."""

from niceeval_otel.plugin import Otel

__all__ = ["Otel"]
