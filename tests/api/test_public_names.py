"""Every public name has annotations, a numpydoc docstring whose example runs, and a short repr."""

import doctest
import inspect
import re
import typing
import warnings
from functools import cache

import numpy as np
import pytest
from support import make_regression_data

import slopewise as sw

SLOW_EXAMPLE_PATTERN = re.compile(r"plot|figures|animate|report|player|NotebookOutput")
MAX_REPR_LENGTH = 300


def iter_members(cls):
    """Yield the public methods and properties that slopewise defines for `cls`.

    The docstring of a plain record lists its public attributes, so it has no such members.
    """
    if "\nAttributes\n" in cls.__doc__ and cls is not sw.LinearRegression:
        return
    for base in cls.__mro__:
        if base is not cls and getattr(sw, base.__name__, None) is base:
            break
        for name, member in vars(base).items():
            function = (
                member.fget if isinstance(member, property) else getattr(member, "fn", member)
            )
            is_own = inspect.isfunction(function) and function.__module__.startswith("slopewise")
            if is_own and not name.startswith("_"):
                yield name, member if isinstance(member, property) else function


def collect_public_objects():
    objects = {}
    for name in [*sw.__all__, "LinearRegression"]:
        objects[name] = value = getattr(sw, name)
        if inspect.isclass(value):
            objects |= {f"{name}.{key}": member for key, member in iter_members(value)}
    return objects


PUBLIC_OBJECTS = collect_public_objects()
FUNCTIONS = {name: value for name, value in PUBLIC_OBJECTS.items() if inspect.isfunction(value)}
RESULT_TYPES = {
    name: value
    for name, value in PUBLIC_OBJECTS.items()
    if inspect.isclass(value) and not issubclass(value, Exception)
}


def get_section_names(docstring, title):
    """Return the names that the numpydoc section `title` of `docstring` describes."""
    section = re.search(rf"^{title}\n-+\n(.*?)(^\w[\w ]*\n-+$|\Z)", docstring, re.M | re.S)
    entries = re.findall(r"^(\S.*?)(?: : .*)?$", section[1], re.M) if section else []
    return [name.lstrip("*") for entry in entries for name in entry.split(", ")]


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_public_name_has_summary_sentence(name):
    assert (PUBLIC_OBJECTS[name].__doc__ or "").partition("\n")[0].endswith(".")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if SLOW_EXAMPLE_PATTERN.search(name) else [])
        for name, value in PUBLIC_OBJECTS.items()
        if not isinstance(value, property) or ">>>" in (value.__doc__ or "")
    ],
)
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docstring = PUBLIC_OBJECTS[name].__doc__
    assert "\nExamples\n--------\n" in docstring and "+SKIP" not in docstring
    example = doctest.DocTestParser().get_doctest(docstring, {}, name, None, None)
    report = []
    result = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert result.attempted and not result.failed, "".join(report)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_annotates_and_documents_each_parameter(name):
    function = FUNCTIONS[name]
    signature = inspect.signature(function)
    names = [name for name in signature.parameters if name != "self"]
    hints = typing.get_type_hints(function)
    assert set(hints) == {*names, "return"}
    assert sorted(get_section_names(function.__doc__, "Parameters")) == sorted(names)
    has_result = signature.return_annotation is not None
    assert bool(get_section_names(function.__doc__, "Returns")) == has_result
    untyped_names = {name for name, hint in hints.items() if hint is typing.Any}
    assert untyped_names <= {"values"}  # These are the columns of a row.


def test_estimator_documents_each_parameter():
    names = get_section_names(sw.LinearRegression.__doc__, "Parameters")
    assert sorted(names) == sorted(inspect.signature(sw.LinearRegression).parameters)


def test_public_members_return_exported_types():
    def iter_classes(annotation):
        yield from [annotation] if inspect.isclass(annotation) else []
        for argument in typing.get_args(annotation):
            yield from iter_classes(argument)

    unexported = {
        cls
        for value in PUBLIC_OBJECTS.values()
        if not inspect.isclass(value)
        for cls in iter_classes(typing.get_type_hints(getattr(value, "fget", value))["return"])
        if cls.__module__.startswith("slopewise") and cls not in RESULT_TYPES.values()
    }
    assert unexported == set()


@cache
def build_large_results():
    """Return results with many rows, terms, steps and folds, by the name of their class."""
    x, y = make_regression_data(300, 40)
    y[:3] += 100
    fit = sw.fit(x, y, cv=50)
    with warnings.catch_warnings(action="ignore"):
        results = [
            *(fit, fit.descent, fit.history, fit.train, fit.cv, fit.gradient_check, fit.player()),
            *(
                fit.assessment,
                fit.assessment.findings[0],
                fit.diagnostics,
                fit.diagnostics.worst[0],
            ),
            fit.predict(x, interval=0.9),
            fit.wald([f"x{number} = 0" for number in range(1, 41)]),
            fit.check(loss=fit.history.loss),
            sw.Model(fit._model),
            sw.build_table([fit] * 20),
            sw.fit(x, y, lasso="cv").selection,
            sw.fit(x[:, :2], y, loss="quantile").train,
            sw.compare(np.c_[x, y], [f"x41 ~ x{number}" for number in range(1, 9)]),
            sw.fit_groups(x[:, :2], y, by=np.arange(300) % 50),
            sw.LinearRegression().fit(x, y),
        ]
    return {type(result).__name__: result for result in results}


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULT_TYPES)
def test_result_has_short_repr_and_its_documented_attributes(name):
    result = build_large_results()[name]
    assert len(repr(result)) <= MAX_REPR_LENGTH and repr(result).count("\n") < 3
    attributes = get_section_names(RESULT_TYPES[name].__doc__, "Attributes")
    assert set(getattr(result, "_fields", ())) <= set(attributes)
    assert {name for name in attributes if not hasattr(result, name)} <= {"feature_names_in_"}
