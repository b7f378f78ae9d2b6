"""The certificate authorities that Codex trusts. It brings none, and nor do slim images."""

import os
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import trio

import niceeval_core as ne
from niceeval_core.extend import CliHome, SandboxError

_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_FIND_BUNDLE = f"""bundle=${{CODEX_CA_CERTIFICATE:-$SSL_CERT_FILE}}
for each in {" ".join(_BUNDLES)}; do [ -z "$bundle" ] && [ -s "$each" ] && bundle=$each; done
"""
_SHOW_ROOTS = _FIND_BUNDLE + 'printf %s "$bundle$SSL_CERT_DIR"'
# Only with a bundle named does Codex tell a bad certificate from a dropped connection.
_DOCTOR = _FIND_BUNDLE + 'CODEX_CA_CERTIFICATE=$bundle "$1" doctor --json --network-only'
_SIGNS = ("certificate validation failed", "custom CA env var")
_DOCTOR_SECONDS = 20
UNTRUSTED = "Codex does not trust the server's TLS certificate"
_ADVICE = (
    "If a proxy or your own authority signed it, put that authority's certificates in the sandbox "
    'and pass env={"SSL_CERT_FILE": PATH}. If that is set, check that Codex can read the file'
)


def operators_variables() -> dict[str, str]:
    """For `local`, which passes on SSL_CERT_FILE, but does not know Codex's own variable."""
    path = os.environ.get("CODEX_CA_CERTIFICATE")
    return {"CODEX_CA_CERTIFICATE": os.path.abspath(path)} if path else {}


async def provide(home: CliHome) -> None:
    """Copy this machine's bundle into a sandbox that has none."""
    if not home.isolated:
        return
    found = await home.sandbox.observed_by(None).run("sh", "-c", _SHOW_ROOTS, env=home.env)
    if not found.stdout and (bundle := await trio.to_thread.run_sync(_hosts_bundle)):
        path = f"{await home.sandbox.scratch('codex-roots')}/ca-certificates.crt"
        await home.sandbox.write_bytes(path, bundle)
        home.env["SSL_CERT_FILE"] = path


def _hosts_bundle() -> bytes | None:
    # The first is the operator's SSL_CERT_FILE, if that is set.
    for path in (ssl.get_default_verify_paths().cafile, *_BUNDLES):
        if path and os.path.isfile(path):
            return Path(path).read_bytes()
    return None


async def unless_untrusted(
    home: CliHome, unreachable: trio.Event, take_turn: Callable[[], Awaitable[ne.Turn]]
) -> ne.Turn:
    """Take a turn, but fail it at once if a certificate is why the server is `unreachable`.

    Codex words that like any other failure to connect, and keeps trying.
    """
    outcome: ne.Turn | Exception | None = None
    is_untrusted = False

    async def run_turn() -> None:
        nonlocal outcome
        try:
            outcome = await take_turn()
        except Exception as error:
            outcome = error  # or the nursery would wrap it in a group
        # A turn that gave up before the diagnosis came still needs it.
        has_failed = isinstance(outcome, ne.Turn) and outcome.status == "failed"
        if not (has_failed and unreachable.is_set()):
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run_turn)
        await unreachable.wait()
        if is_untrusted := await _is_untrusted(home):
            nursery.cancel_scope.cancel()
    if is_untrusted or outcome is None:
        return ne.Turn(status="failed", error=f"{UNTRUSTED}. {_ADVICE}")
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


async def _is_untrusted(home: CliHome) -> bool:
    with trio.move_on_after(_DOCTOR_SECONDS), suppress(SandboxError):
        argv = ("sh", "-c", _DOCTOR, "sh", home.executable)
        report = await home.sandbox.observed_by(None).run(*argv, env=home.env)
        return any(sign in report.stdout for sign in _SIGNS)
    return False
