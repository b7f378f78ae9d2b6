"""Giving the files that came with a prompt to an agent that takes only text."""

from collections.abc import Sequence
from pathlib import Path

from niceeval_core.sandbox.handle import Sandbox


async def attach_files(sandbox: Sandbox, prompt: str, files: Sequence[Path]) -> str:
    """Copy `ctx.files` to a folder outside the workdir, and return a prompt that names them."""
    if not files:
        return prompt
    folder = await sandbox.scratch("attachments")
    # Numbered, since two files may have one name.
    copies = [f"{folder}/{number}/{file.name}" for number, file in enumerate(files, 1)]
    for file, copy in zip(files, copies, strict=True):
        await sandbox.upload(file, copy)
    # Never translated: the operator's language must not change what the agent is asked.
    return "\n".join([prompt, "", "Attached files:", *(f"- {copy}" for copy in copies)])
