"""One error for all the evals that cannot run, so that they can be left out in one go."""

from collections.abc import Mapping

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.text.wording import and_more

_MOST_NAMED = 20


class RefusedEvalsError(ConfigError):
    """It reads as the first eval's error, and names the others with their causes."""

    def __init__(self, by_eval: Mapping[str, ConfigError]) -> None:
        self.by_eval = by_eval
        (_id, first), *others = by_eval.items()
        lines = [first.cause]
        if others:
            lines.append("  " + _("these evals are refused too:"))
            lines += (f"    {id}: {error.cause}" for id, error in others[:_MOST_NAMED])
        if unnamed := others[_MOST_NAMED:]:
            lines.append("    " + and_more(len(unnamed)))
        super().__init__(where=first.where, cause="\n".join(lines), fix=first.fix, code=first.code)
