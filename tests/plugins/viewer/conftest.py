import pytest

from support.projects import Project
from support.viewer import run_sample, viewing


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    return run_sample(Project(tmp_path_factory.mktemp("viewer") / "project"))


@pytest.fixture(scope="session")
def exported(sample):
    sample.run("view", "--out", sample.root.parent / "site")
    return sample.root.parent / "site"


@pytest.fixture(scope="module")
def served(sample):
    with viewing(sample) as address:
        yield address
