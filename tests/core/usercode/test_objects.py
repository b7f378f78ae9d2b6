import functools
import types

from niceeval_core.usercode.objects import objects_named_by, reachable

library = types.ModuleType("library")
library.library = library
library.wanted = object()
library.unnamed = object()
GLOBAL = object()


def test_each_object_is_reached_once_even_where_they_hold_each_other():
    first, second = [], []
    first += [second, first]
    second += [first, second]
    assert list(map(id, reachable([first], iter))) == [id(first), id(second)]


def test_a_function_of_the_project_leads_to_all_that_it_names():
    held, default, given = object(), object(), object()

    def function(argument, other=default):
        return lambda: (held, GLOBAL, library.library.wanted)

    roots = [{"case": [functools.partial(function, given)]}]
    found = set(objects_named_by(roots, lambda file: True))
    assert found >= {held, default, given, GLOBAL, library.wanted}
    assert library.unnamed not in found
    assert set(objects_named_by(roots, lambda file: False)) & {given, held, GLOBAL} == {given}
