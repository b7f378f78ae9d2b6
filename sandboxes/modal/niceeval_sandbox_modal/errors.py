"""What the SDK's errors mean for an attempt."""

import niceeval_core as ne
from niceeval_core.extend import SandboxError, SandboxLostError, TransientSandboxError


def lost(name: str) -> SandboxLostError:
    return SandboxLostError(f"the Modal sandbox {name} is gone")


def translate(error: Exception) -> Exception:
    from modal import exception as sdk

    if isinstance(error, sdk.AuthError | sdk.PermissionDeniedError):
        return ne.ExperimentFatalError(
            f"Modal's token is missing or was refused: {error}\n"
            "  fix: set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET, or run `modal token new`"
        )
    message = f"Modal: {str(error) or type(error).__name__}"
    if isinstance(error, sdk.ImageBuildError):
        # Modal may give no reason, and neither of these can be told from the user's own files.
        return SandboxError(
            f"{message}\n  fix: if the image is private, set `registry_login=`; if it has no "
            "Python, Modal's image builder must be 2025.06 or later (MODAL_IMAGE_BUILDER_VERSION)"
        )
    if isinstance(error, sdk.ResourceExhaustedError):
        return TransientSandboxError(message, "rate_limit")
    if isinstance(error, sdk.ServiceError | sdk.InternalError | sdk.ConnectionError):
        return TransientSandboxError(message, "network")
    # The SDK lets its transport's errors through once its own retries are spent.
    if isinstance(error, ConnectionError | TimeoutError) or type(error).__module__.startswith(
        "grpclib"
    ):
        return TransientSandboxError(message, "network")
    return SandboxError(message)
