"""The SDK's errors, as niceeval's."""

import e2b
import httpx
from e2b import exceptions

import niceeval_core as ne
from niceeval_core.extend import SandboxError, SandboxLostError, TransientSandboxError
from niceeval_sandbox_e2b.constants import KEY_FIX

_TRANSIENT = (exceptions.ServiceBusyException, e2b.TimeoutException, httpx.TransportError)


def describe(error: Exception) -> str:
    return f"E2B: {str(error) or type(error).__name__}"


def is_lost(error: Exception) -> bool:
    return isinstance(
        error, exceptions.SandboxNotFoundException | exceptions.SandboxNotRunningException
    )


def translate(error: Exception) -> Exception:
    """For the calls that make, find and end sandboxes, all of which are safe to repeat."""
    if isinstance(error, e2b.AuthenticationException):
        return ne.ExperimentFatalError(f"E2B refused the API key\n{KEY_FIX}")
    if isinstance(error, exceptions.RateLimitException):
        return TransientSandboxError(describe(error), "rate_limit")
    if is_lost(error):
        return SandboxLostError(describe(error))
    if isinstance(error, _TRANSIENT) or (getattr(error, "status_code", 0) or 0) >= 500:
        return TransientSandboxError(describe(error), "network")
    return SandboxError(describe(error))
