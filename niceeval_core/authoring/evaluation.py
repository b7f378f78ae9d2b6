"""`@ne.evaluation`: the decorator that makes a function an eval, and what it returns."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, Unpack, cast, overload

import attrs

from niceeval_core.authoring.layers import Group, SandboxChoice, StepAction, sandbox_choice
from niceeval_core.i18n import _
from niceeval_core.model.checks import Source
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.values import Json
from niceeval_core.usercode import arguments as valid
from niceeval_core.usercode.arguments import checked
from niceeval_core.usercode.bridge import is_async
from niceeval_core.usercode.tracebacks import caller

Body: TypeAlias = Callable[..., Awaitable[object]]
Tags: TypeAlias = Sequence[str] | Callable[[Any], Iterable[str] | str | None]
Solution: TypeAlias = StepAction | Callable[[Any], StepAction | None]


def is_eval_file(name: str) -> bool:
    return name == "eval.py" or (name.startswith("eval_") and name.endswith(".py"))


class Options(TypedDict, total=False):
    """The keywords of `@ne.evaluation`."""

    cases: Iterable[Any]
    key: str | Callable[[Any], object]
    tags: Tags
    min_pass_rate: float
    timeout: float
    sandbox: SandboxChoice | Callable[[Any], SandboxChoice]
    plugins: Sequence[object]
    group: Group
    inputs: Sequence[str]
    metadata: Mapping[str, Json]
    judge: Mapping[str, Json]
    diff_ignore: Sequence[str]
    diff_include: Sequence[str]
    regrade: bool
    refusal: ConfigError | None
    solution: Solution | None


@attrs.frozen(kw_only=True, eq=False)
class Evaluation:
    """An eval function and its options. With `cases`, it stands for one eval a case."""

    function: Body
    source: Source | None
    cases: Iterable[Any] | None = attrs.field(default=None, repr=False)
    key: str | Callable[[Any], object] | None = None
    tags: Tags = ()
    min_pass_rate: float | None = checked(valid.rate)
    timeout: float | None = checked(valid.positive_number)
    sandbox: SandboxChoice | Callable[[Any], SandboxChoice] | None = None
    plugins: Sequence[object] = checked(valid.items, default=())
    group: Group | None = None
    inputs: Sequence[str] = checked(valid.strings, default=())
    metadata: Mapping[str, Json] = checked(valid.json_object, factory=dict)
    judge: Mapping[str, Json] = attrs.field(factory=dict, converter=valid.judge_settings)
    diff_ignore: Sequence[str] = checked(valid.strings, default=())
    diff_include: Sequence[str] = checked(valid.strings, default=())
    regrade: bool = checked(valid.boolean, default=True)
    refusal: ConfigError | None = None
    solution: Solution | None = None

    def __attrs_post_init__(self) -> None:
        self._check_function()
        if isinstance(self.cases, str | bytes) or not isinstance(self.cases, Iterable | None):
            wanted = _("a list or a dict of cases; for a file, `ne.load_cases(path)`")
            raise valid.wrong_value("cases", self.cases, wanted)
        if not (isinstance(self.key, str | None) or callable(self.key)):
            raise valid.wrong_value("key", self.key, _("a column's name, or a function of a case"))
        uses_a_case = self.key is not None or callable(self.sandbox) or callable(self.tags)
        if self.cases is None and uses_a_case:
            cause = _("`key=`, and a function for `sandbox=` or `tags=`, need cases")
            raise valid.mistake(cause, _("add `cases=`"))
        if not callable(self.tags):
            valid.strings("tags", self.tags)
        if not callable(self.sandbox):
            sandbox_choice("sandbox", self.sandbox)
        if not isinstance(self.refusal, ConfigError | None):
            raise valid.wrong_value("refusal", self.refusal, "`ne.ConfigError(...)`")
        if not isinstance(self.group, Group | None):
            raise valid.wrong_value("group", self.group, "`ne.Group(name)`")
        if self.cases is None or not callable(self.solution):
            self.solution_for(None)

    def solution_for(self, case: object) -> StepAction | None:
        """The step that `oracle` takes. With cases, a plain function gives each its own."""
        found: Any = self.solution
        if self.cases is not None and callable(found) and not is_async(found):
            found = found(case)
        if not (isinstance(found, str | None) or is_async(found)):
            wanted = _("a shell string, or an `async def step(sandbox, ctx)`")
            raise valid.wrong_value("solution", found, wanted)
        return cast(StepAction | None, found)

    def _check_function(self) -> None:
        parameters = ("t",) if self.cases is None else ("t", "case")
        fix = _("write `async def {name}({parameters})`").format(
            name=getattr(self.function, "__name__", "name"), parameters=", ".join(parameters)
        )
        if not inspect.iscoroutinefunction(self.function):
            raise valid.mistake(_("an eval must be an async function"), fix)
        try:
            inspect.signature(self.function).bind(*parameters)
        except TypeError as error:
            cause = _("the eval's parameters do not fit: {error}").format(error=error)
            raise valid.mistake(cause, fix) from None

    @property
    def description(self) -> str:
        return inspect.cleandoc(self.function.__doc__ or "")

    def __call__(self, *args: Any) -> Awaitable[object]:
        """One eval may run another's body as a part of its own."""
        return self.function(*args)


@overload
def evaluation(function: Body, /) -> Evaluation: ...
@overload
def evaluation(**options: Unpack[Options]) -> Callable[[Body], Evaluation]: ...
def evaluation(
    function: Body | None = None, /, **options: Unpack[Options]
) -> Evaluation | Callable[[Body], Evaluation]:
    """Make `async def name(t)`, or `async def name(t, case)` with `cases=`, an eval."""
    valid.known_names("@ne.evaluation", options, list(Options.__annotations__))
    source = caller()

    def define(body: Body) -> Evaluation:
        _refuse_shadowing(body, source)
        return Evaluation(function=body, source=source, **options)

    return define if function is None else define(function)


def _refuse_shadowing(body: Body, source: Source | None) -> None:
    """A second `def` of one name would silently take the place of the first eval."""
    function = inspect.unwrap(body)
    namespace = getattr(function, "__globals__", {})
    earlier = namespace.get(getattr(function, "__qualname__", None))
    if not isinstance(earlier, Evaluation) or inspect.unwrap(earlier.function) is function:
        return
    is_from_here = getattr(earlier.function, "__module__", None) == function.__module__
    if is_from_here and sum(value is earlier for value in namespace.values()) == 1:
        fix = _("rename it or the one at {where}").format(where=earlier.source)
        if earlier.source == source:
            fix = _(
                "in place of the loop, give it `cases=`; or define it in a function that returns"
                " it, and assign each one that this returns to a name of its own"
            )
        cause = _("two evals have the name {name!r}").format(name=function.__name__)
        raise valid.mistake(cause, fix)
