"""What the core asks of an installed plugin. `niceeval --help` loads this, so imports are late."""

from pathlib import Path
from typing import TYPE_CHECKING

from niceeval_judge.skills import layout

if TYPE_CHECKING:
    import click

    import niceeval_core as ne


async def check_judge(ctx: "ne.Context") -> "list[ne.Usage]":
    """For `doctor`, where the settings name a judge and no eval's code names a grader."""
    from niceeval_judge import client

    return await client.check_if_meant(ctx)


def niceeval_commands() -> "list[click.Command]":
    from niceeval_judge.commands import judge

    return [judge]


def niceeval_compare() -> "list[click.Command]":
    from niceeval_judge.correction.option import labels_option

    return [labels_option]


def niceeval_collect_start() -> None:
    layout.collects_suites_in_this_discovery.cache_clear()


def niceeval_collect(path: Path) -> list[object] | None:
    if (skill := layout.skill_collected_at(path)) is None:
        return None
    from niceeval_judge.skills.suites import collect

    return collect(skill, is_the_project=path.name != layout.MANIFEST)


def niceeval_owns_folder(path: Path) -> bool:
    return layout.owns_folder(path)
