"""The code that shapes an agent without being part of it: what built it, and what alters it."""

import ast
from collections.abc import Collection, Iterator

from niceeval_core.fingerprint.code import Fingerprints
from niceeval_core.fingerprint.modules import Modules
from niceeval_core.fingerprint.reach import Reach
from niceeval_core.fingerprint.reachability import Outline, joint_digest
from niceeval_core.fingerprint.statements import Import, Statement
from niceeval_core.fingerprint.syntax import Function
from niceeval_core.model.checks import Source

# The other keywords of an experiment count by their values, or not at all.
_HOLD_OBJECTS = frozenset({"agent", "sandbox", "setup", "plugins", None})
_DEFINITIONS = frozenset({"experiment", "experiments"})
# A change to the environment is compared by its value, and the others alter no result.
_NEVER_ALTERED = frozenset({"os", "sys", "logging", "warnings", "pathlib", "time"})
_FELT_EVERYWHERE = frozenset({"random", "unittest", "mock"})  # a seed, or a patch by name
_SCOPES = (Function, ast.Lambda, ast.DictComp, ast.ListComp, ast.GeneratorExp)


def construction_of(prints: Fingerprints, path: str, call: Source | None, reach: Reach) -> str:
    """The digest of the code that built an experiment's objects, which is added to the reach.

    Objects that can be read speak for themselves, however they were built. Then this is empty.
    """
    if not reach.is_opaque or (source := prints.modules.source(path)) is None:
        return ""
    return prints.statements(path, _building_statements(source, path, call), reach)


def _building_statements(source: bytes, path: str, call: Source | None) -> set[Statement]:
    """The statements of an experiment's file that lead to the objects which it was given.

    `call` is where `Experiment` was called. If that is at the top of this file, its own arguments
    tell. If not, all that leads to any of the file's experiments counts.
    """
    tree = ast.parse(source)
    left_out, own = [], []
    nested = {
        id(n) for scope in ast.walk(tree) if isinstance(scope, _SCOPES) for n in ast.walk(scope)
    }
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.Call) and _name_of(node.func) == "Experiment":
            left_out += [each.value for each in node.keywords if each.arg not in _HOLD_OBJECTS]
            node.keywords = [each for each in node.keywords if each.arg in _HOLD_OBJECTS]
            if call and (call.path, call.line) == (path, node.lineno) and id(node) not in nested:
                own += [Statement(each.value, -1 - n) for n, each in enumerate(node.keywords)]
    outline = Outline(tree)
    found = outline.closure(own) if own else outline.reach(_DEFINITIONS)
    for statement in found:
        statement.left_out = left_out
    return found


class Effects:
    """What importing one file does to the modules and libraries in a reach.

    `reach` is the code that does it, and `targets` are those modules and libraries.
    `fillers` are the file's functions that alter them when called, perhaps to fill a cache.
    In an experiment's `own` file, a call whose result is never used is made for its effect.
    """

    def __init__(self, prints: Fingerprints, path: str, of: Reach, *, own: bool = False) -> None:
        modules, self.reach = prints.modules, Reach()
        self.targets: tuple[str, ...] = ()
        self.digest = "none"
        self.fillers: list[Statement] = []
        if (outline := modules.outline(path)) is None:
            return
        files = {*of.modules, *of.statements} - {path}
        libraries = {each.partition(".")[0] for each in of.libraries} - _NEVER_ALTERED
        targets: set[str] = set()
        assignable: set[str] = set()
        stateful: set[str] = set()
        for statement in outline.statements:
            for wanted in statement.imports if not isinstance(statement.node, Function) else ():
                used = files.intersection(_named_by(modules, path, wanted))
                targets |= used
                if (package := wanted.module.partition(".")[0]) in libraries:
                    targets.add(package)
                if used or package in libraries:
                    assignable |= statement.binds
                if any(_has_state(modules.outline(file)) for file in used):
                    stateful |= statement.binds
        reached = of.statements.get(path, set())
        own_values = {name for each in reached if not each.imports for name in each.binds}
        aliases = _aliases_of(outline, assignable | own_values) - own_values
        acting = list(_acting(outline, assignable | aliases, stateful, own=own))
        self.targets = tuple(sorted(targets))
        self.fillers = [each for each in outline.statements if each.alters_when_called & assignable]
        if acting:
            self.digest = prints.statements(path, outline.closure(acting), self.reach)


def assigns_to_an_import(outline: Outline | None) -> bool:
    """Whether importing this file changes a value in another module."""
    return outline is not None and any(
        outline.alters_only_imports(each) and not each.alters <= _NEVER_ALTERED
        for each in outline.statements
    )


def effects_today(prints: Fingerprints, path: str, targets: Collection[str]) -> str:
    files = {each for each in targets if each.endswith(".py")}
    return Effects(prints, path, Reach(modules=files, libraries=set(targets) - files)).digest


def effects_of_imports(
    prints: Fingerprints, path: str, imported: set[str], reach: Reach
) -> dict[str, str]:
    """By file, the effects of an experiment's file and of what it has `imported`.

    Their code is added to the reach.
    """
    whole, digests = prints.modules.completed(reach), {}
    whole.libraries |= _FELT_EVERYWHERE
    for file in sorted({path, *imported} - whole.modules):
        effects = Effects(prints, file, whole, own=file == path)
        if effects.reach.statements:
            digests[file] = effects.digest
            reach.add_code_of(effects.reach)
    return digests


def alterations_by_eval(prints: Fingerprints, path: str, own: Reach, files: set[str]) -> str:
    """The digest of an eval's statements that alter these modules or the environment."""
    statements = own.statements.get(path, set())
    names, setters = {"os"}, set()
    for each in statements:
        named = (file for it in each.imports for file in _named_by(prints.modules, path, it))
        for file in files.intersection(named):
            names |= set() if isinstance(each.node, Function) else each.binds
            setters |= _setters_in(prints.modules.outline(file))
    altering = [
        each
        for each in statements
        if each.alters & names or (each.calls & names and not setters.isdisjoint(each.words))
    ]
    return joint_digest(altering) if altering else ""


def _setters_in(outline: Outline | None) -> set[str]:
    """The lower-case names of a module's functions that alter its state."""
    functions = (each for each in outline.statements if each.alters_when_called) if outline else ()
    return {name.lower() for each in functions for name in each.binds}


def _named_by(modules: Modules, path: str, wanted: Import) -> Iterator[str]:
    """The files that an import runs, but for empty packages that it only passes through."""
    files = modules.files(path, wanted, anywhere=True)
    for file in files:
        folder, outline = file.removesuffix("__init__.py"), modules.outline(file)
        is_passed = any(each != file and each.startswith(folder) for each in files)
        if not (is_passed and outline and all(s.binds <= {"__doc__"} for s in outline.statements)):
            yield file


def _aliases_of(outline: Outline, names: set[str]) -> set[str]:
    """The names that may stand for a part of these, as `tool` does in `for tool in TOOLS`."""
    found: set[str] = set()
    pairs = [pair for each in outline.statements for pair in each.aliases.items()]
    while more := {name for name, wholes in pairs if wholes & (names | found)} - found:
        found |= more
    return found


def _acting(
    outline: Outline, assignable: set[str], stateful: set[str], *, own: bool
) -> Iterator[Statement]:
    """The statements that, when they run on import, may alter what these names stand for."""
    functions = [each for each in outline.statements if isinstance(each.node, Function)]
    altering = set(stateful)
    while more := [
        each
        for each in functions
        if not each.binds <= altering and (each.calls & altering or each.alters & assignable)
    ]:
        altering.update(*(each.binds for each in more))
    used = {name for each in outline.statements for name in each.uses} | _DEFINITIONS
    for each in outline.statements:
        node = each.node
        if outline.is_eval(each):
            continue
        if isinstance(node, Function | ast.ClassDef):
            bases = {
                n.id for b in getattr(node, "bases", ()) for n in ast.walk(b) if type(n) is ast.Name
            }
            acts = bool((each.decorators | bases) & altering)
        else:
            is_dropped = own and bool(each.binds) and each.binds.isdisjoint(used)
            acts = bool(
                each.alters & (assignable | altering) or (is_dropped and each.calls & altering)
            )
        if acts:
            yield each


def _has_state(outline: Outline | None) -> bool:
    """Whether a call, a decorator or a subclass could leave a mark on this module."""
    holders = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.Call)
    for statement in outline.statements if outline else ():
        if not statement.words.isdisjoint(("__init_subclass__", "__subclasses__", "metaclass")):
            return True
        if isinstance(statement.node, Function):
            if statement.alters or statement.decorators:  # a cache or a dispatcher keeps some
                return True
            continue
        body = statement.node.body if isinstance(statement.node, ast.ClassDef) else [statement.node]
        values = (each.value for each in body if isinstance(each, ast.Assign | ast.AnnAssign))
        if any(
            isinstance(value, holders) and _name_of(getattr(value, "func", value)) != "getLogger"
            for value in values
        ):
            return True
    return False


def _name_of(node: object) -> str | None:
    return getattr(node, "attr", None) or getattr(node, "id", None)
