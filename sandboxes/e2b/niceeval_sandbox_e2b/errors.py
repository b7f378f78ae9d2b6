"""The SDK's errors, as niceeval's."""

import contextlib
from collections.abc import Iterator

import e2b
import httpx
from e2b import exceptions

import niceeval_core as ne
from niceeval_core.extend import SandboxError, SandboxLostError
from niceeval_sandbox_e2b.constants import KEY_FIX

_TRANSIENT = (exceptions.ServiceBusyException, e2b.TimeoutException, httpx.TransportError)


class TransientError(SandboxError):
    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.failure_class = ne.FailureClass(retryable=True, reason=reason)


def describe(error: Exception) -> str:
    return f"E2B: {str(error) or type(error).__name__}"


def is_lost(error: Exception) -> bool:
    return isinstance(
        error, exceptions.SandboxNotFoundException | exceptions.SandboxNotRunningException
    )


@contextlib.contextmanager
def translated() -> Iterator[None]:
    """For the calls that make, find and end sandboxes, all of which are safe to repeat."""
    try:
        yield
    except (SandboxError, ne.ConfigError):
        raise
    except e2b.AuthenticationException as error:
        raise ne.ExperimentFatalError(f"E2B refused the API key\n{KEY_FIX}") from error
    except exceptions.RateLimitException as error:
        raise TransientError(describe(error), "rate_limit") from error
    except Exception as error:
        if is_lost(error):
            raise SandboxLostError(describe(error)) from error
        if isinstance(error, _TRANSIENT) or (getattr(error, "status_code", 0) or 0) >= 500:
            raise TransientError(describe(error), "network") from error
        raise SandboxError(describe(error)) from error
