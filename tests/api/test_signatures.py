"""The declared keywords are current, agree with the options, and satisfy a type checker."""

import inspect
import pickle
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import generate_signatures
import pytest
from support import REPOSITORY_ROOT, raises_error

import slopewise as sw
from slopewise import options
from slopewise.api.option_specs import OPTION_GROUPS
from slopewise.i18n import LOCALES

ROWS = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "g": list("abababab"), "y": [2, 4, 5, 9, 10, 11, 15, 16]}
USER_SCRIPT = Path(__file__).with_name("typed_script.py")


def get_defaults(function):
    parameters = inspect.signature(function).parameters.values()
    return {
        parameter.name: parameter.default
        for parameter in parameters
        if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is not parameter.empty
    }


@pytest.mark.parametrize("function", generate_signatures.FUNCTIONS, ids=lambda item: item.name)
def test_generated_declaration_is_current(function):
    stored = generate_signatures.get_module_path(function).read_text("utf-8")
    expected = generate_signatures.generate_module(function)
    assert stored == expected, "Run tools/generate_signatures.py."


def test_fit_and_command_declare_every_option():
    names = set(generate_signatures.DEFAULTS)
    assert names <= set(inspect.signature(sw.fit).parameters)
    assert names <= {name for group in OPTION_GROUPS.values() for name in group}


def test_literal_types_match_registries():
    assert get_args(options.Language) == LOCALES
    assert list(get_args(options.LossName)) == list(options.CHOICES["loss"])


@pytest.mark.parametrize(
    ("name", "arguments", "keywords"),
    [
        ("fit", ["y"], {}),
        ("compare", ["y ~ x", "y ~ x + g"], {}),
        ("fit_groups", ["y"], {"by": "g"}),
        ("fit_targets", [["x", "y"]], {}),
    ],
)
def test_declared_defaults_equal_omitted_keywords(name, arguments, keywords):
    function = getattr(sw, name)
    explicit = function(ROWS, *arguments, **keywords, **get_defaults(function))
    assert str(explicit) == str(function(ROWS, *arguments, **keywords))


@pytest.mark.parametrize(
    ("name", "hint"),
    [("clustr", "'cluster'"), ("groups", "cluster"), ("nrows", "max_rows"), ("by", "fit_groups")],
)
def test_unknown_option_gets_suggestion_at_run_time(name, hint):
    with raises_error("unknown_option", sw.OptionError, name=name):
        sw.fit(ROWS, "y", **{name: "g"})
    with pytest.raises(sw.OptionError, match=hint):
        sw.compare(ROWS, "y ~ x", **{name: "g"})


def test_declared_function_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(sw.fit)) is sw.fit


@pytest.mark.slow
def test_type_checker_accepts_correct_calls_and_rejects_mistakes():
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "src", str(USER_SCRIPT)]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    reported = re.findall(r"typed_script\.py:(\d+): error: .*\[([\w-]+)\]$", result.stdout, re.M)
    expected = [
        (str(number), match[1])
        for number, line in enumerate(USER_SCRIPT.read_text("utf-8").splitlines(), 1)
        if (match := re.search(r"# error: ([\w-]+)$", line))
    ]
    assert reported == expected, result.stdout + result.stderr
