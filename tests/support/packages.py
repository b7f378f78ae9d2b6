"""The packages of this checkout: what they declare, their builds, and environments with them."""

import subprocess
import sys
import tarfile
import tomllib
import zipfile

from packaging.requirements import Requirement
from packaging.version import Version

from support import tools
from support.projects import CHECKOUT

PINS = CHECKOUT / ".ci/constraints.txt"
TEST_TOOLS = ("coverage", "hypothesis", "pytest", "pytest-timeout", "pytest-trio", "pytest-xdist")


class Package:
    def __init__(self, folder):
        self.folder = folder
        (self.source,) = (file.parent for file in folder.glob("niceeval_*/__init__.py"))
        declared = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        self.requirements = [Requirement(each) for each in declared["dependencies"]]
        extras = declared.get("optional-dependencies", {}).values()
        self.optional_requirements = [Requirement(each) for extra in extras for each in extra]

    def wheel_in(self, dist):
        (wheel,) = dist.glob(f"{self.source.name}-*.whl")
        return wheel

    def lacking_in(self, dist):
        """The files that should be in its sdist or its wheel, and are not."""
        sources = {
            str(file.relative_to(self.folder))
            for file in (self.source / "py.typed", *self.source.rglob("[!.]*"))
            if not file.is_dir() and "__pycache__" not in file.parts
        }
        (sdist,) = dist.glob(f"{self.source.name}-*.tar.gz")
        with tarfile.open(sdist) as archive:
            in_sdist = {name.partition("/")[2] for name in archive.getnames()}
        lacking = {*sources, "LICENSE", "README.md"} - in_sdist
        info = sdist.name.removesuffix(".tar.gz") + ".dist-info"
        with zipfile.ZipFile(self.wheel_in(dist)) as archive:
            lacking |= {*sources, f"{info}/licenses/LICENSE"} - set(archive.namelist())
            if (self.folder / "README.md").read_bytes() not in archive.read(f"{info}/METADATA"):
                lacking.add("README.md")
        return lacking


CORE = Package(CHECKOUT)
PLUGINS = {
    file.parent.name: Package(file.parent)
    for file in sorted(CHECKOUT.glob("[!.]*/*/pyproject.toml"))
}
PACKAGES = {"core": CORE, **PLUGINS}


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{argv}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def build(dist):
    """An sdist of every package, and a wheel from each sdist."""
    uv = tools.uv_program()
    run(uv, "build", "--all-packages", "-p", sys.executable, "-b", PINS, "-o", dist, cwd=CHECKOUT)
    return dist


def pinned(*names):
    return [line for line in PINS.read_text().splitlines() if line.partition("==")[0] in names]


def for_testing(*packages, lowest):
    """The arguments of `uv pip install` for these packages, editable, and what runs tests."""
    # Spelled out so that a kept environment is made again when one of them changes.
    needed = [str(each) for package in packages for each in package.requirements]
    return [
        "--resolution=lowest-direct" if lowest else f"--constraints={PINS}",
        *(f"--editable={package.folder}" for package in packages),
        *sorted(each for each in set(needed) if not each.startswith("niceeval-")),
        *pinned(*TEST_TOOLS),
    ]


def on_python(version):
    """The `bin` folder of a kept environment with the core. On 3.12 it is at its lower bounds."""
    packages = (CORE, PLUGINS["claude-code"], PLUGINS["testkit"])
    wanted = for_testing(*packages, lowest=version == "3.12")
    return tools.environment(f"core-on-{version}", wanted, python=version)


def run_tests(programs, scratch, *arguments):
    options = ("-qq", "--tb=short", "-pno:cacheprovider", f"--basetemp={scratch}/tests")
    print(run(programs / "pytest", *options, *arguments, cwd=CHECKOUT))


def bounds_not_met(package, programs):
    """Its requirements with no lower bound, or with another version installed than that bound."""
    needed = [each for each in package.requirements if not each.name.startswith("niceeval-")]
    script = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    versions = run(programs / "python", "-c", script, *(each.name for each in needed)).split()
    return {
        str(each): version
        for each, version in zip(needed, versions, strict=True)
        if not any(
            s.operator == ">=" and Version(s.version) == Version(version) for s in each.specifier
        )
    }
