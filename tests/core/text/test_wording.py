from typing import get_args

from niceeval_core.model.failures import Phase
from niceeval_core.text.wording import PHASES


def test_every_phase_is_marked_for_translation():
    assert sorted(PHASES) == sorted(get_args(Phase))
