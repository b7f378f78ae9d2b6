from importlib.util import find_spec

from support import needs


def codex_binary():
    """The real Codex, as its makers package it for Python."""
    if find_spec("codex_cli_bin") is None:
        needs.missing("openai-codex-cli-bin is not installed")
    from codex_cli_bin import bundled_codex_path

    return str(bundled_codex_path())
