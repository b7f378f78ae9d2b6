"""What the SDK's errors mean for an attempt."""

import niceeval_core as ne
from niceeval_core.extend import SandboxError, retry_after_seconds

_TOKEN_FIX = (
    "set VERCEL_TOKEN, VERCEL_TEAM_ID and VERCEL_PROJECT_ID, in the environment or in .env; "
    "or a fresh VERCEL_OIDC_TOKEN, which comes first"
)


class TransientError(SandboxError):
    """Vercel was busy or out of reach, so another try may work."""

    def __init__(self, message: str, reason: str, after: float | None = None) -> None:
        super().__init__(message)
        self.failure_class = ne.FailureClass(
            retryable=True, reason=reason, retry_after_seconds=after
        )


def describe(error: Exception) -> str:
    return f"Vercel: {str(error) or type(error).__name__}"


def translate(error: Exception) -> Exception:
    """For the calls that make, find and end sandboxes, all of which are safe to repeat."""
    from httpx2 import TransportError
    from vercel.sandbox import SandboxApiError, SandboxCredentialsError

    if isinstance(error, SandboxError | ne.ConfigError | ne.ExperimentFatalError):
        return error
    message, status = describe(error), getattr(error, "status_code", 0)
    if isinstance(error, SandboxCredentialsError):
        return ne.ExperimentFatalError(f"Vercel has no credentials\n  fix: {_TOKEN_FIX}")
    if status in (401, 403):
        return ne.ExperimentFatalError(f"{message}\n  fix: {_TOKEN_FIX}")
    if status == 402:
        return ne.ExperimentFatalError(f"{message}\n  fix: check the team's plan and its usage")
    if isinstance(error, SandboxApiError) and status == 429:
        return TransientError(message, "rate_limit", retry_after_seconds(error.response.headers))
    if isinstance(error, TransportError) or status >= 500:
        return TransientError(message, "network")
    return SandboxError(message)
