"""YAML as JSON values. `no`, `010`, `1:30`, dates and all keys stay the text that was written.

The values are built from the parser's events, because PyYAML's loaders recurse without a limit,
accept repeated keys, and cannot tell how large an alias is.
"""

import math
import re
from typing import Any

import attrs
import yaml

from niceeval_core.authoring.cases.rows import (
    MAX_BYTES,
    MAX_DEPTH,
    bad_number,
    repeated_key,
    too_deep,
)
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.text.files import line_at

_WORDS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]*)")
_FLOAT = re.compile(r"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+][0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|nan)", re.IGNORECASE)
_TAGS = {"int": int, "float": float, "bool": bool, "null": type(None)}
_STANDARD = "tag:yaml.org,2002:"
_NODE_BYTES = 4  # What quotes and separators add to a value that is written out.


@attrs.define
class _Node:
    """`size` and `depth` count aliases expanded. `text` is a scalar as it was written."""

    value: Any
    anchor: str | None = None
    text: str | None = None
    size: int = _NODE_BYTES
    depth: int = 0
    key: str | None = None
    merged: dict[str, Any] | None = None


def parse_yaml(text: str, where: str) -> list[Any]:
    """Each document that is not empty."""
    builder = _Builder(where, room=MAX_BYTES - len(text))
    try:
        for event in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, into a limit of its own.
            raise too_deep(where) from None
        cause = _("this is not valid YAML: {reason}").format(reason=error.problem)
        if error.context_mark:
            cause += f" ({error.context}, {where}:{error.context_mark.line + 1})"
        raise ConfigError(
            where=f"{where}:{mark.line + 1}" if mark else where,
            cause=cause,
            fix=_("indent with spaces, and quote text that holds ': ' or starts with a symbol"),
        ) from None
    except yaml.YAMLError:
        control = yaml.reader.Reader.NON_PRINTABLE.search(text)
        raise ConfigError(
            where=f"{where}:{line_at(text, control.start())}" if control else where,
            cause=_("YAML does not allow control characters"),
            fix=_(r'remove it, or escape it in double quotes, as in "\x1b"'),
        ) from None
    return builder.documents


class _Builder:
    def __init__(self, file: str, room: int) -> None:
        self.documents: list[Any] = []
        self._file = file
        self._line = 1
        self._room = room
        self._open: list[_Node] = []
        self._anchors: dict[str, _Node] = {}

    @property
    def _where(self) -> str:
        return f"{self._file}:{self._line}"

    def take(self, event: Any) -> None:
        self._line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            size = _NODE_BYTES + len(event.value)
            self._finish(_Node(self._scalar(event), event.anchor, event.value, size))
        elif isinstance(event, yaml.CollectionStartEvent):
            if event.tag not in (None, "!", _STANDARD + "map", _STANDARD + "seq"):
                raise self._bad_tag(event.tag)
            if len(self._open) == MAX_DEPTH:
                raise too_deep(self._where)
            value: object = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._anchors.pop(event.anchor or "", None)
            self._open.append(_Node(value, event.anchor, depth=1))
        elif isinstance(event, yaml.CollectionEndEvent):
            node = self._open.pop()
            if node.merged:
                node.value = node.merged | node.value
            self._finish(node)
        elif isinstance(event, yaml.AliasEvent):
            self._attach(self._aliased(event.anchor or ""))

    def _scalar(self, event: yaml.ScalarEvent) -> object:
        tag = event.tag
        if tag in ("!", _STANDARD + "str") or (event.style and not tag):
            return event.value
        value = self._plain(event.value)
        if tag is None or type(value) is _TAGS.get(tag.removeprefix(_STANDARD)):
            return value
        if tag == _STANDARD + "float" and type(value) is int:
            return float(event.value)
        raise self._bad_tag(tag)

    def _plain(self, text: str) -> object:
        if _FLOAT.fullmatch(text):
            if not math.isfinite(number := float(text)):
                raise bad_number(self._where, text)
            return int(text) if _INTEGER.fullmatch(text) else number
        if _NOT_FINITE.fullmatch(text):
            raise bad_number(self._where, text)
        return _WORDS.get(text, text)

    def _aliased(self, anchor: str) -> _Node:
        if (node := self._anchors.get(anchor)) is None:
            cause = _("the alias *{name} has no finished anchor before it").format(name=anchor)
            fix = _("define the anchor first; if this is text, put it in quotes")
            raise ConfigError(where=self._where, cause=cause, fix=fix)
        if len(self._open) + node.depth > MAX_DEPTH:
            raise too_deep(self._where)
        self._room -= node.size
        if self._room < 0:
            cause = _("with its aliases expanded, the file is over the limit of 512 MiB")
            raise ConfigError(where=self._where, cause=cause, fix=_("use fewer or smaller aliases"))
        return node

    def _finish(self, node: _Node) -> None:
        if node.anchor:
            self._anchors[node.anchor] = node
        self._attach(node)

    def _attach(self, node: _Node) -> None:
        if not self._open:
            if node.value is not None:
                self.documents.append(node.value)
            return
        parent = self._open[-1]
        parent.size += node.size
        parent.depth = max(parent.depth, node.depth + 1)
        if isinstance(parent.value, list):
            parent.value.append(node.value)
        elif parent.key is None:
            if node.text is None:
                cause = _("a key is a list or a mapping")
                fix = _("if this is text, such as {{name}}, put it in quotes")
                raise ConfigError(where=self._where, cause=cause, fix=fix)
            if node.text in parent.value:
                raise repeated_key(self._where, node.text)
            parent.key = node.text
        else:
            key, parent.key = parent.key, None
            if key == "<<" and node.text is None:
                self._merge(parent, node.value if isinstance(node.value, list) else [node.value])
            else:
                parent.value[key] = node.value

    def _merge(self, parent: _Node, sources: list[Any]) -> None:
        if parent.merged is not None:
            raise repeated_key(self._where, "<<")
        parent.merged = {}
        for source in reversed(sources):
            if not isinstance(source, dict):
                cause = _("only mappings can be merged with <<")
                raise ConfigError(where=self._where, cause=cause, fix=_("give it a mapping"))
            parent.merged.update(source)

    def _bad_tag(self, tag: str) -> ConfigError:
        return ConfigError(
            where=self._where,
            cause=_("this value cannot be read as {tag}").format(tag=tag.replace(_STANDARD, "!!")),
            fix=_("remove the tag; if this is text, put it in quotes"),
        )
