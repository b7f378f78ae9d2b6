"""A report: named pages, each a function from a selection to blocks."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.usage import Cost, Price, total_cost
from niceeval_core.output.reports.blocks import Block
from niceeval_core.project.pricing import PriceTable
from niceeval_core.project.settings import read_pricing
from niceeval_core.results.runs import EmptySlot, Slot, with_cost, with_slots
from niceeval_core.results.selection import Selection
from niceeval_core.usercode.arguments import mistake
from niceeval_core.usercode.tracebacks import raised_at, shown_path

_Build: TypeAlias = Callable[[Selection], Iterable[Block]]
_THEME_KEYS = ("accent", "background", "surface", "text", "passed", "failed", "errored")
# Nothing here can end a declaration or load a URL, since the viewer puts it in a style sheet.
_COLOUR = re.compile(
    r"#([0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})|[a-z]+"
    r"|(rgba?|hsla?|hwb|(ok)?l(ab|ch))\([0-9a-z .,%/-]+\)",
    re.IGNORECASE | re.ASCII,
)


@attrs.frozen
class Page:
    """A page of a report: a function from a selection to blocks. `--page` takes its `name`."""

    name: str
    title: str
    build: _Build

    def __attrs_post_init__(self) -> None:
        if not callable(self.build):
            cause = _("{value!r:.60} is not a page").format(value=self.build)
            raise mistake(cause, _("give a function that takes a selection and yields blocks"))
        # The name becomes part of a file's name in an exported site.
        if not re.fullmatch(r"\w[\w-]*", self.name):
            cause = _("a page cannot be named {name!r}").format(name=self.name)
            raise mistake(cause, _('use letters, digits, - and _, as in pages={"cost": page}'))


def _pages(given: Iterable[Page | _Build] | Mapping[str, Page | _Build]) -> Sequence[Page]:
    def named(name: str, page: Page | _Build) -> Page:
        if isinstance(page, Page):
            return attrs.evolve(page, name=name)
        words = name.replace("_", " ").replace("-", " ").strip()
        return Page(name, words[:1].upper() + words[1:], page)

    if isinstance(given, Mapping):
        pages = [named(str(name), page) for name, page in given.items()]
    else:
        listed = given if isinstance(given, Iterable) else [given]
        pages = [p if isinstance(p, Page) else named(getattr(p, "__name__", ""), p) for p in listed]
    if not pages:
        raise mistake(_("the report has no page"), _("add one, as in pages=[my_page]"))
    # A built-in page gives way, so that a new one cannot break a report that has its name already.
    own = {page.name.lower() for page in pages if not _is_built_in(page)}
    pages = [page for page in pages if not (_is_built_in(page) and page.name in own)]
    names = [page.name.lower() for page in pages]
    for name in (name for name in names if names.count(name) > 1):
        cause = _("two pages are named {name!r}").format(name=name)
        raise mistake(cause, _('name them apart, as in pages={"cost": page}'))
    return pages


def _is_built_in(page: Page) -> bool:
    return str(getattr(page.build, "__module__", "")).startswith("niceeval_core.")


def _theme(given: Mapping[str, str]) -> Mapping[str, str]:
    if not isinstance(given, Mapping):
        cause = _("{name} cannot be {value!r:.60}").format(name="theme", value=given)
        raise mistake(cause, _('give a dict, as in theme={"accent": "teal"}'))
    for key, colour in given.items():
        if key not in _THEME_KEYS:
            fix = _("use one of: {names}").format(names=", ".join(_THEME_KEYS))
            raise mistake(_("a theme has no colour {name!r}").format(name=key), fix)
        if not isinstance(colour, str) or not _COLOUR.fullmatch(colour):
            cause = _("{name} cannot be {value!r:.60}").format(name=f"theme.{key}", value=colour)
            raise mistake(cause, _('give a CSS colour: "teal", "#0a7" or "rgb(0 170 119)"'))
    return dict(given)


@attrs.frozen(kw_only=True)
class Report:
    """A list of pages, which `show` prints and the viewer draws.

    `theme` maps the viewer's colour names to CSS colours. `pricing` is as in the settings.
    """

    pages: Sequence[Page] = attrs.field(converter=_pages)
    theme: Mapping[str, str] = attrs.field(factory=dict, converter=_theme)
    pricing: Mapping[str, Any] = attrs.field(factory=dict)

    def __attrs_post_init__(self) -> None:
        if self.pricing:
            _read_prices(self.pricing)

    def blocks(self, page: Page, selection: Selection) -> list[Block]:
        """One page's blocks, at the report's prices. Raises ConfigError if the page fails."""
        if self.pricing:
            selection = _repriced(selection, _read_prices(self.pricing))
        code = getattr(page.build, "__code__", None)
        start = f"{shown_path(code.co_filename)}:{code.co_firstlineno}" if code else page.name
        try:
            return _only_blocks(page, page.build(selection), start)
        except ConfigError:
            raise
        except (Exception, SystemExit) as error:
            source = raised_at(error)
            line = f"\n    {source.text}" if source and source.text else ""
            fix = _("correct the page {name!r}; `--report standard` shows the results meanwhile")
            raise ConfigError(
                where=str(source or start),
                cause=f"{type(error).__name__}: {error}{line}",
                fix=fix.format(name=page.name),
            ) from error


def _only_blocks(page: Page, made: object, where: str) -> list[Block]:
    blocks = []
    for each in made if isinstance(made, Iterable) and not isinstance(made, str) else [made]:
        if not isinstance(each, Block):
            if frame := getattr(made, "gi_frame", None):
                where = f"{shown_path(frame.f_code.co_filename)}:{frame.f_lineno}"
            cause = _("the page {name!r} gave {value!r:.60}, which is not a block")
            raise ConfigError(
                where=where,
                cause=cause.format(name=page.name, value=each),
                fix=_("yield blocks such as Text(...) or Table(...); for several, `yield from`"),
            )
        blocks.append(each)
    return blocks


def _read_prices(given: Mapping[str, Any]) -> dict[str, Price]:
    try:
        return read_pricing(given)
    except ConfigError as error:
        if "[pricing." in error.fix:
            error.fix = 'pricing={"MODEL": {"input": 3, "output": 15}}'
        raise


def _repriced(selection: Selection, prices: Mapping[str, Price]) -> Selection:
    """The selection at a report's own prices. The record keeps the estimates that it has."""
    table = PriceTable(prices)
    models = {run.id: run.info.model for run in selection.record.runs if run.info}

    def priced(slot: Slot) -> Slot:
        if isinstance(slot, EmptySlot):
            return slot
        model = slot.usage.model or models.get(slot.result.run_id)
        if not model or not table.own_rates(slot.usage, model):
            return slot
        cost = table.estimate(slot.usage, model)
        if cost.source != "project":
            return slot
        # What the turns do not account for is the judge's, and stays. The copy is thrown away
        # with the evidence that it read.
        if turns := attrs.evolve(slot).turns():
            before = total_cost(turn.cost for turn in turns)
            rest = max(0.0, (slot.full_cost.usd or 0) - (before.usd or 0))
            cost += Cost(usd=rest, partial=slot.cost.partial and before.usd is not None)
        return with_cost(slot, cost)

    runs = [with_slots(run, [*map(priced, run.slots)]) for run in selection.runs]
    return attrs.evolve(selection, runs=runs)
