"""What the SDK's errors mean for an attempt."""

from httpx2 import LocalProtocolError, TransportError
from vercel.sandbox import SandboxApiError, SandboxCredentialsError

import niceeval_core as ne
from niceeval_core.extend import SandboxError, TransientSandboxError, retry_after_seconds

TOKEN_FIX = (
    "set VERCEL_TOKEN, VERCEL_TEAM_ID and VERCEL_PROJECT_ID, in the environment or in .env; "
    "or a fresh VERCEL_OIDC_TOKEN, which comes first"
)


def describe(error: Exception) -> str:
    return f"Vercel: {str(error) or type(error).__name__}"


def translate(error: Exception) -> Exception:
    """For the calls that make, find and end sandboxes, all of which are safe to repeat."""
    message, status = describe(error), getattr(error, "status_code", 0)
    if isinstance(error, SandboxCredentialsError):
        return ne.ExperimentFatalError(f"Vercel has no credentials\n  fix: {TOKEN_FIX}")
    if isinstance(error, LocalProtocolError) and "Bearer" in message:  # it quotes the token
        cause = "Vercel's token holds a space or a line break"
        return ne.ExperimentFatalError(f"{cause}\n  fix: {TOKEN_FIX}")
    if status in (401, 403):
        return ne.ExperimentFatalError(f"{message}\n  fix: {TOKEN_FIX}")
    if status == 402:
        return ne.ExperimentFatalError(f"{message}\n  fix: check the team's plan and its usage")
    if isinstance(error, SandboxApiError) and status == 429:
        return TransientSandboxError(
            message, "rate_limit", retry_after_seconds(error.response.headers)
        )
    if isinstance(error, TransportError) or status >= 500:
        return TransientSandboxError(message, "network")
    return SandboxError(message)
