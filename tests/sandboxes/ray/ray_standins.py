"""A scripted agent, and stand-ins for inner providers: `local` with something added."""

import os
from pathlib import Path

import attrs
import trio

import niceeval_core as ne
from niceeval_core.builtin.local import LocalProvider


class Fixer(ne.CommandAgent):
    """Knows two of the demo's three fixes."""

    def __init__(self):
        fixes = "s|total // per_page|-(-total // per_page)|; s|int(float|round(float|"
        super().__init__(["sh", "-c", f"sed -i '{fixes}' *.py"])


class SlowToReturn(LocalProvider):
    async def create(self, name, spec, labels):
        await super().create(name, spec, labels)
        await trio.sleep_forever()


class Unwell(LocalProvider):
    async def create(self, name, spec, labels):
        error = OSError("the engine is busy")
        error.failure_class = ne.FailureClass(retryable=True)
        error.connection = lambda: "cannot be pickled"
        raise error


class Builds(LocalProvider):
    """Its image is a description of the files that it was given, and sandboxes get it as IMAGE."""

    builds = 0

    def check_spec(self, spec):
        pass

    async def prepare(self, spec, progress):
        self.builds += 1
        files = [
            f"{path.name}->{os.readlink(path)}"
            if path.is_symlink()
            else f"{path.name}:{path.stat().st_mode & 0o777:o}"
            for path in sorted(Path(spec.context).iterdir())
        ]
        image = " ".join([Path(spec.dockerfile).read_text().strip(), *files, str(self.builds)])
        return attrs.evolve(spec, image=image, dockerfile=None, context=None)

    async def create(self, name, spec, labels):
        env = {"IMAGE": spec.image, "CPUS": str(spec.cpus)}
        return await super().create(name, attrs.evolve(spec, env=env), labels)

    async def suspend(self, id):
        Path(id, "workdir/state").write_text("suspended")
        return id

    async def resume(self, id):
        Path(id, "workdir/state").write_text("resumed")
        return id
