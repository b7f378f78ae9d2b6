"""The flags that `compare` shares with plugins' commands. `--help` loads this."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from niceeval_core.cli.common import json_option, place_options, tag_option
from niceeval_core.i18n import _

_GATE_FLAGS = ("gate", "require", "margin", "min_pass_rate", "max_errored", "allow_changed")


def shared_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command `--json`, `tags=`, and `shared_flags=`, for `read_flags`."""

    @tag_option()
    @click.option("--markdown", is_flag=True, help=_("Print Markdown, for a pull request."))
    @click.option("--gate", is_flag=True, help=_("Exit with 1 if worse, incomplete or errored."))
    @click.option(
        "--require",
        type=click.Choice(["better", "no-worse"]),
        help=_("With --gate: fail unless it is shown to be better, or within --margin."),
    )
    @click.option(
        "--margin",
        type=float,
        metavar="POINTS",
        help=_("The loss that no-worse allows: in percentage points, or in the metric's own unit."),
    )
    @click.option(
        "--min-pass-rate",
        type=float,
        metavar="X",
        help=_("With --gate: fail if the candidate's pass rate is under X, such as 0.8."),
    )
    @click.option(
        "--max-errored",
        type=click.IntRange(min=0),
        metavar="N",
        help=_("With --gate: allow the candidate N errored attempts."),
    )
    @click.option(
        "--allow-changed",
        is_flag=True,
        help=_("With --gate: allow evals to be left out as their case or grading changed."),
    )
    @json_option
    @place_options
    @functools.wraps(function)
    def with_flags(*args: Any, **rest: Any) -> Any:
        shared_flags = {name: rest.pop(name) for name in ("markdown", *_GATE_FLAGS)}
        return function(*args, shared_flags=shared_flags, **rest)

    return with_flags


def comparison_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a click command the flags of `compare` for slicing, output and the gate, as `compare=`.

    `with compare(base, candidate, metric) as sides` gives a `HeadToHead`. `metric` names what is
    decided, and is the command's own key in the JSON.
    """

    @shared_options
    @functools.wraps(function)
    def with_compare(*args: Any, tags: Sequence[str], shared_flags: Any, **rest: Any) -> Any:
        from niceeval_core.cli.compare_steps import open_named, read_flags
        from niceeval_core.cli.head_to_head import HeadToHead
        from niceeval_core.results.slices import with_tags
        from niceeval_core.results.statistics.metrics import Metric

        @contextlib.contextmanager
        def compare(base: str, candidate: str, metric: str) -> Iterator[HeadToHead]:
            call, names = click.get_current_context().obj, (base, candidate)
            asked = read_flags(call, names, Metric(metric, is_head_to_head=True), **shared_flags)
            with open_named(call, names) as whole, call.project() as project:
                yield HeadToHead(call, project, with_tags(whole, tags), asked)

        return function(*args, compare=compare, **rest)

    return with_compare
