"""Codex and TLS: where its roots come from, and what happens when they do not do."""

import socket
import threading
from contextlib import suppress
from pathlib import Path

import pytest

import niceeval_core as ne
from niceeval_adapter_codex import Codex, certificates
from niceeval_core.extend import CliHome
from niceeval_testkit import Conversation, ScriptedModel
from support.codex import both_modes, codex_binary, opened, write, write_login

NO_RETRIES = "model_providers.niceeval = {request_max_retries = 0, stream_max_retries = 0}"


@pytest.fixture(autouse=True)
def no_roots_from_the_operator(monkeypatch):
    for name in ("CODEX_CA_CERTIFICATE", "SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)


async def turn_against(url, ctx, api_key="made-up", **settings):
    agent = Codex(executable=codex_binary(), base_url=url, api_key=api_key, **settings)
    async with opened(agent, ctx) as send:
        turn = await send("Go.")
    return turn, agent.classify(ne.Failure(text=turn.error or "", phase="agent.run"))


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CODEX_CA_CERTIFICATE"])
async def test_the_operators_roots_hold_on_this_machine(ctx, backend, monkeypatch, variable):
    monkeypatch.setenv(variable, backend.authority)
    with ScriptedModel(Conversation("Hi.")) as backend.model:
        assert await turn_against(backend.url, ctx) == (ne.Turn("Hi."), None)


@pytest.mark.slow
async def test_a_sandbox_without_roots_gets_this_machines(ctx, backend, monkeypatch):
    monkeypatch.setattr(CliHome, "isolated", True)
    monkeypatch.setattr(certificates, "_SHOW_ROOTS", "true")
    monkeypatch.setattr(certificates, "_hosts_bundle", Path(backend.authority).read_bytes)
    with ScriptedModel(Conversation("Hi.")) as backend.model:
        assert await turn_against(backend.url, ctx) == (ne.Turn("Hi."), None)


@pytest.mark.slow
@both_modes
async def test_an_untrusted_certificate_halts_before_codexs_retries_are_spent(
    ctx, backend, tmp_path, interactive
):
    text = "model_providers.niceeval = {request_max_retries = 0, stream_max_retries = 8}"
    settings = {"settings_file": write(tmp_path / "c.toml", text), "interactive": interactive}
    turn, found = await turn_against(backend.url, ctx, **settings)
    assert found == ne.FailureClass(reason="untrusted_certificate", scope="experiment")
    assert "SSL_CERT_FILE" in turn.error
    assert len(ctx.of(ne.ErrorReported)) < 8


async def test_a_turn_that_gave_up_at_once_still_names_the_certificate(ctx, backend, tmp_path):
    file = write(tmp_path / "c.toml", NO_RETRIES)
    _turn, found = await turn_against(backend.url, ctx, settings_file=file)
    assert found.reason == "untrusted_certificate"


@pytest.mark.slow
async def test_a_dropped_handshake_is_not_blamed_on_the_certificate(ctx, tmp_path):
    def hang_up():
        with suppress(OSError):
            while True:
                server.accept()[0].close()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=hang_up, daemon=True).start()
        url = f"https://127.0.0.1:{server.getsockname()[1]}/v1"
        file = write(tmp_path / "c.toml", NO_RETRIES)
        _turn, found = await turn_against(url, ctx, settings_file=file)
    assert found == ne.FailureClass(retryable=True, reason="no_connection")


@pytest.mark.slow
async def test_a_chatgpt_login_meets_an_untrusted_certificate_in_the_same_way(
    ctx, backend, tmp_path
):
    write_login(tmp_path / "auth.json")
    env = {name: value for name, value in backend.env.items() if name != "SSL_CERT_FILE"}
    settings = {"auth_file": tmp_path / "auth.json", "api_key": None, "env": env}
    _turn, found = await turn_against(backend.url, ctx, **settings)
    assert found.reason == "untrusted_certificate"
