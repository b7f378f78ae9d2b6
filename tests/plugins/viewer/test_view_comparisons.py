"""Which comparisons an export holds."""

from niceeval_core import open_record
from niceeval_core.reports import standard
from niceeval_viewer.links import comparison_path
from niceeval_viewer.pages.comparison import ComparisonPages


def test_an_export_does_not_grow_with_runs_that_history_no_longer_shows(tmp_path):
    with open_record(tmp_path) as record:
        with record.writer(producer="other") as writer:
            for day in range(100):
                run = writer.run(experiment_id="bot", agent="stand-in", started_at=day * 86_400)
                run.write_attempt(eval_id="a", verdict="passed")
        ids = [run.id for run in record.runs]
        pages = ComparisonPages(record.latest(), standard)
        exported, too_old = list(pages.exported()), comparison_path(ids[31], ids[30])

        assert comparison_path(ids[30], ids[29]) in exported
        assert too_old not in exported
        assert len(exported) <= 60
        assert pages.content(too_old).values["document"]["n"] == 1
