"""Whatever text a parser of ours is given, it returns or raises its documented error."""

import io
import json
from itertools import chain

import pytest
from hypothesis import given, strategies as st

from niceeval_core import ConfigError
from niceeval_core.authoring.cases import load_cases
from niceeval_core.authoring.schemas import load_schema
from niceeval_core.expect import command
from niceeval_core.kits.cli_agent import treatments
from niceeval_core.project import env_file, settings
from niceeval_core.sandbox.workspace import scanning


def listing(file):
    return scanning._read_listing(io.BufferedReader(io.BytesIO(file.read_bytes() + b"\0\0")))


def on_text(parse):
    return lambda file: parse(file.read_text())


JSON = '[ ] { } : , - . e "a": NaN \\u \\ud800 1e999 null {"a":1} ``` ```\n'
# Each parser, by the name of its file, with the pieces of its language.
PARSERS = {
    "a.csv": (load_cases, ', ; | "" id,p\n a,1\n ,kg\n sep= Total \ufeff \u200b ```\n'),
    "a.json": (load_cases, JSON),
    "a.yaml": (load_cases, "[ ] { } : , - ? | > ' ! &a *a <<: ---\n !!int !!float %YAML \x85"),
    "reply": (on_text(lambda text: load_schema({"type": "object"}).read_reply(text)), JSON),
    "script": (
        on_text(lambda text: command("rm").match(text)),
        "; & | ( ) < > ' $ ` = { $( (( <<a\n <<< eval sudo sh -c find -exec case in [[ a=(",
    ),
    ".env": (on_text(env_file._parse), "= ' $ { } :- A= export ${A} A=b\n \\x \\N"),
    "niceeval.toml": (
        settings._load,
        "= [ ] { } . , ' timeout= name= [judge]\n [pricing.a]\n input= output=1\n nan inf 0x",
    ),
    "SKILL.md": (lambda file: treatments._name_of_skill(str(file.parent)), "---\n name: ' \0"),
    "listing": (listing, "\0 ./ . ² 1700000000000000000\n\0 1800000000.5"),
}


def is_json(value):
    return json.loads(json.dumps(value, allow_nan=False)) == value


def is_table(rows):
    names = list(rows[0])
    return all(names) and all(list(row) == names and is_json(row) for row in rows)


# What the code behind each parser relies on.
IS_USABLE = {
    "a.csv": is_table,
    "a.json": lambda rows: rows and is_json(rows),
    "a.yaml": lambda rows: rows and is_json(rows),
    "reply": lambda reading: reading.problem or isinstance(reading.data, dict),
    "script": lambda match: not match.score,  # No piece spells "rm".
    ".env": lambda values: all(name and "=" not in name for name in values) and is_json(values),
    "niceeval.toml": lambda read: read.timeout is None or 0 < read.timeout < float("inf"),
    "SKILL.md": lambda name: name and "/" not in name,
    "listing": lambda found: (
        "\0" not in "".join(chain(found.folders, found.stamps, *found.stamps.values()))
    ),
}


@pytest.mark.parametrize("name", PARSERS)
@given(data=st.data())
def test_any_text_is_read_or_refused(tmp_path, name, data):
    parse, pieces = PARSERS[name]
    piece = st.sampled_from([*pieces.split(" "), *' \n\t\r"\\#a1é', "9" * 400])
    start, repeated, end = (data.draw(st.lists(piece, max_size=most)) for most in (8, 3, 8))
    text = "".join(start + repeated * data.draw(st.sampled_from([1, 1, 2, 1100])) + end)
    (tmp_path / name).write_bytes(text.encode())

    try:
        outcome = parse(tmp_path / name)
    except ConfigError as error:
        outcome = error

    if isinstance(outcome, ConfigError):
        assert name in outcome.where
        assert outcome.cause
        assert outcome.fix
    else:
        assert IS_USABLE[name](outcome), outcome
