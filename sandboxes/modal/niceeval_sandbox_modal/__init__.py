"""Modal sandboxes for niceeval."""

from niceeval_sandbox_modal.provider import ModalProvider

__all__ = ["ModalProvider"]
