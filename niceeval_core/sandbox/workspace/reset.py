"""The former place of these functions."""

from niceeval_core.sandbox.workspace.reapply import restore_workdir, save_workdir

__all__ = ["restore_workdir", "save_workdir"]
