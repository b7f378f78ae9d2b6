"""YAML as JSON values. `no`, `010`, `1:30`, dates and all keys stay the text that was written."""

import re
from typing import Any

import yaml

from niceeval_core.authoring.cases import rows
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.text.files import line_at

_TAG = "tag:yaml.org,2002:"
_WHOLE = "(?:0|[1-9][0-9]*)"
_SPELLINGS = {
    _TAG + "null": re.compile(r"(?:|~|null|Null|NULL)\Z"),
    _TAG + "bool": re.compile(r"(?:true|True|TRUE|false|False|FALSE)\Z"),
    _TAG + "int": re.compile(rf"-?{_WHOLE}\Z"),
    _TAG + "float": re.compile(
        rf"-?(?:{_WHOLE}(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+][0-9]+)?\Z|[-+]?\.(?i:inf|nan)\Z"
    ),
}
_NODE_BYTES = 4  # What quotes and separators add to a value that is written out.


def parse_yaml(text: str, where: str) -> list[Any]:
    """Each document that is not empty."""
    documents = []
    try:
        loader = _Loader(text, where)
        while loader.check_node():
            if (document := loader.construct_document(loader.get_node())) is not None:
                rows.check_depth(document, where)
                documents.append(document)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, into a limit of its own.
            raise rows.too_deep(where) from None
        cause = _("this is not valid YAML: {reason}").format(reason=error.problem)
        if error.context_mark:
            cause += f" ({error.context}, {where}:{error.context_mark.line + 1})"
        place = f"{where}:{error.problem_mark.line + 1}" if error.problem_mark else where
        fix = _("indent with spaces, and quote text that holds ': ' or starts with a symbol")
        raise ConfigError(where=place, cause=cause, fix=fix) from None
    except yaml.YAMLError:
        control = yaml.reader.Reader.NON_PRINTABLE.search(text)
        raise ConfigError(
            where=f"{where}:{line_at(text, control.start())}" if control else where,
            cause=_("YAML does not allow control characters"),
            fix=_(r'remove it, or escape it in double quotes, as in "\x1b"'),
        ) from None
    return documents


class _Loader(yaml.SafeLoader):
    """A loader of JSON's types only, which refuses repeated keys and counts aliases expanded."""

    # By the first character of a value, so that most text is not matched at all.
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: list(_SPELLINGS.items()) for first in ["", *"~nNtTfF+-.0123456789"]
    }

    def __init__(self, text: str, file: str) -> None:
        super().__init__("")
        # libyaml parses many times faster, but its composer overflows the C stack on deep input.
        self._parser: Any = (yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader)(text)
        self.check_event = self._parser.check_event  # type: ignore[method-assign]
        self.peek_event = self._parser.peek_event  # type: ignore[method-assign]
        self.get_event = self._parser.get_event  # type: ignore[method-assign]
        self._file = file
        self._size = 0
        self._room_for_aliases = rows.MAX_BYTES - len(text)
        self._anchored: dict[str, tuple[yaml.Node, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self._parser.peek_event()
        if isinstance(event, yaml.AliasEvent):
            return self._aliased(self._parser.get_event())
        # PyYAML is not shown the anchor: it would let a value hold itself, and refuse a reuse.
        anchor, event.anchor, size_before = event.anchor, None, self._size
        self._anchored.pop(anchor, None)
        node: Any = super().compose_node(parent, index)
        self._size += _NODE_BYTES + len(node.value)
        if anchor:
            self._anchored[anchor] = node, self._size - size_before
        return node

    def _aliased(self, alias: Any) -> yaml.Node:
        if alias.anchor not in self._anchored:
            cause = _("the alias *{name} has no finished anchor before it")
            fix = _("define the anchor first; if this is text, put it in quotes")
            cause = cause.format(name=alias.anchor)
            raise ConfigError(where=self._where(alias), cause=cause, fix=fix)
        node, size = self._anchored[alias.anchor]
        self._size += size
        self._room_for_aliases -= size
        if self._room_for_aliases < 0:
            raise rows.too_large(self._where(alias))
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, pairs = super().compose_mapping_node(anchor), {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                cause = _("a key is a list or a mapping")
                fix = _("if this is text, such as {{name}}, put it in quotes")
                raise ConfigError(where=self._where(key), cause=cause, fix=fix)
            if key.value in pairs:
                raise rows.repeated_key(self._where(key), key.value)
            is_merge = key.value == "<<" and not isinstance(value, yaml.ScalarNode)
            tag = _TAG + ("merge" if is_merge else "str")
            pairs[key.value] = yaml.ScalarNode(tag, key.value), value
        node.value = list(pairs.values())
        return node

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        kind, is_scalar = node.tag.removeprefix(_TAG), isinstance(node, yaml.ScalarNode)
        if is_scalar and kind == "str":
            return node.value
        spelling = _SPELLINGS.get(node.tag)
        fits = (spelling and spelling.match(node.value)) if is_scalar else kind in ("seq", "map")
        if not fits:
            cause = _("this value cannot be read as {tag}").format(tag=node.tag.replace(_TAG, "!!"))
            fix = _("remove the tag; if this is text, put it in quotes")
            raise ConfigError(where=self._where(node), cause=cause, fix=fix)
        if kind in ("int", "float"):
            # Python spells ".inf" and ".nan" without the dot.
            rows.finite(re.sub(r"\.(?=\D)", "", node.value), self._where(node))
        return super().construct_object(node, deep)

    def _where(self, part: Any) -> str:
        return f"{self._file}:{part.start_mark.line + 1}"
