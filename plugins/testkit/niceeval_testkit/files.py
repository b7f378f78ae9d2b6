"""Scripts written as JSON. The keys are the arguments of the Python classes."""

import json
from pathlib import Path
from typing import Any

import niceeval_core as ne
from niceeval_testkit.scripts import Conversation, Queue
from niceeval_testkit.steps import Block, Call, HttpError, Reply, Step, Think

_EXAMPLE = '[{"prompt": "hi", "conversation": [{"call": "Bash", "input": {}}, "Done."]}]'


def load_scripts(path: Path) -> list[Conversation | Queue]:
    place = ""
    try:
        entries = _listed(json.loads(path.read_bytes()))
        scripts = []
        for number, entry in enumerate(entries, 1):
            place = f"script {number}: "
            scripts.append(_script(entry))
    except (OSError, TypeError, ValueError, RecursionError) as error:
        # attrs puts the field and the value after its message.
        cause = error.args[0] if len(error.args) > 2 else error
        raise ne.ConfigError(
            where=path, cause=f"{place}{cause}", fix=f"write a list of scripts, as in {_EXAMPLE}"
        ) from None
    return scripts


def _listed(value: Any) -> list[Any]:
    if not isinstance(value, list) or not value:
        raise ValueError(f"expected a list with something in it, not {value!r:.80}")
    return value


def _script(entry: Any) -> Conversation | Queue:
    options = _options(entry)
    if "conversation" in options:
        return Conversation(*map(_step, _listed(options.pop("conversation"))), **options)
    if "queue" in options:
        return Queue(*map(_step, _listed(options.pop("queue"))), **options)
    raise ValueError('it has neither "conversation" nor "queue"')


def _step(entry: Any) -> Step | Block:
    options = _options(entry)
    if "status" in options:
        return HttpError(**options)
    if "reply" in options:
        if "usage" in options:
            options["usage"] = ne.Usage(**options["usage"])
        return Reply(*map(_block, _listed(options.pop("reply"))), **options)
    return _block(entry)


def _block(entry: Any) -> Block:
    if isinstance(entry, str):
        return entry
    options = _options(entry)
    if "think" in options:
        return Think(options.pop("think"), **options)
    if "call" in options:
        return Call(options.pop("call"), **options)
    raise ValueError(f'{entry!r:.80} is not text, "think", "call", "reply" or "status"')


def _options(entry: Any) -> dict[str, Any]:
    return dict(entry) if isinstance(entry, dict) else {}
