import itertools
import json
from urllib.parse import quote

import pytest
from hypothesis import example, given, settings, strategies as st

from niceeval_core.sandbox.commands import tail_of
from niceeval_core.text.redaction import REDACTED, Redactor, looks_secret, secret_values

# Few letters, so that secrets often overlap, nest and repeat.
secrets = st.lists(st.text("xyz", min_size=1, max_size=5), min_size=1, max_size=3)
chunks = st.lists(st.text("xyz ", max_size=6), max_size=8)


def streamed(redactor, pieces):
    written, held = "", ""
    for piece in pieces:
        safe, held = redactor.split(held + piece)
        written += safe
    return written + redactor.text(held)


@settings(max_examples=400)
@given(secrets, chunks)
@example(["xyz", "zzy"], ["xyz", "z", "y"])
def test_any_chunking_gives_what_the_whole_text_gives(secrets, pieces):
    redactor = Redactor(secrets)
    written = streamed(redactor, pieces)
    assert written == redactor.text("".join(pieces))
    assert not any(secret in written for secret in secrets)


def test_a_secret_is_found_however_it_is_written_and_wherever_it_is_cut():
    secret = 'pä"ss/wo\\rd+1'
    redactor = Redactor([secret])
    forms = (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(secret, safe=""))
    for form in (*forms, repr(secret.encode())[2:-1], json.dumps(secret, ensure_ascii=False)[1:-1]):
        for first, second in itertools.combinations(range(len(form)), 2):
            pieces = ["<" + form[:first], form[first:second], form[second:] + ">"]
            assert streamed(redactor, pieces) == f"<{REDACTED}>"


def test_redacting_twice_changes_nothing_more():
    redactor = Redactor(["act", "", " "])
    assert redactor.text(redactor.text("an act")) == f"an {REDACTED}"


@given(st.binary())
def test_bytes_around_a_secret_are_kept(data):
    redacted = Redactor(["sk-12345678"]).data(data + b"sk-12345678" + data)
    assert redacted == data + REDACTED.encode() + data


@pytest.mark.parametrize("name", ["OPENAI_API_KEY", "apiKey", "Authorization", "PGPASSWORD"])
def test_these_names_look_secret(name):
    assert looks_secret(name)


@pytest.mark.parametrize("name", ["max_tokens", "PATH", "AUTHOR", "keyboard", "monkey"])
def test_these_names_do_not(name):
    assert not looks_secret(name)


def test_long_values_bare_tokens_and_passwords_in_urls_are_secrets():
    named = {
        "TOKEN": "1234567",
        "MODE": "not-a-secret",
        "Authorization": "Bearer abcdefgh",
        "DATABASE": "postgres://me:hunter2hunter2@db.invalid/x",
    }
    assert set(secret_values(named)) == {"Bearer abcdefgh", "abcdefgh", "hunter2hunter2"}


def test_output_is_redacted_before_its_start_is_cut_off():
    secret = "correct horse battery staple"

    with Redactor([secret]).in_force():
        tail = tail_of("x" * 100 + secret + " " + "y" * 1980)

    assert "staple" not in tail
