"""Every built-in thing still gives the identity that the first release gave it.

An identity hashes the names of classes, functions and closure variables, so a mere renaming can
make users' paid results stale. identities/digests.json is what the release computed for
identities/project. If this fails, change the code back: the file is never made again.
"""

import json
import shutil
from pathlib import Path

import pytest

from niceeval_core.api import plan_for
from niceeval_core.planning.identities import Identities
from niceeval_core.planning.plan import RunOptions
from niceeval_core.project.project import open_project
from niceeval_core.text.redaction import Redactor
from niceeval_judge import rubric

KEPT = Path(__file__).with_name("identities")
FROZEN = json.loads((KEPT / "digests.json").read_text())


def identities_in(root):
    """The parts of each distinct identity, each case's digest by id, and the judge's prompts."""
    found = {"case digests": {}}
    with open_project(root, Redactor()) as project:
        for plan in plan_for(project, (), RunOptions()).experiments:
            identities, seen = Identities(project, plan), set()
            for job in plan.jobs:
                identity = identities.of(job)
                if identity.digest not in seen:
                    seen.add(identity.digest)
                    name = f"{plan.experiment.id} {job.eval.id}"
                    found[name] = {**identity.parts, "digest": identity.digest}
                if case := identities.case_of(job):
                    found["case digests"][job.eval.id] = case
        module = rubric("It is brief.").prompt_module
        found["judge prompts"] = {module: project.fingerprints.installed(module)}
    return found


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identities").resolve()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(folder))
        patch.delenv("NICEEVAL_ZCODE_MODE", raising=False)
        return identities_in(shutil.copytree(KEPT / "project", folder / "project"))


@pytest.mark.parametrize("name", FROZEN)
def test_an_identity_is_what_the_release_computed(today, name):
    assert today[name] == FROZEN[name]
