"""Every example in the manual runs, and prints what the manual shows."""

import io
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, redirect_stdout
from dataclasses import fields

import numpy as np
import pytest
from support import REPOSITORY_ROOT, run_cli

import slopewise as sw
from slopewise import options
from slopewise.plotting.charts.catalog import FIGURE_NAMES

PAGES = [
    *sorted(REPOSITORY_ROOT.glob("README*.md")),
    *sorted((REPOSITORY_ROOT / "docs").glob("*.md")),
]
CODE_BLOCK_PATTERN = re.compile(r"^```(bash|python|text)\n(.*?)^```", re.DOTALL | re.MULTILINE)
LINK_PATTERN = re.compile(r"\]\(([^)#:]*)#?([^):]*)\)")
CALL_PAIR_PATTERN = re.compile(r"^\| `(.+)` \| `(.+)` \|$", re.MULTILINE)


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that has a copy of `examples/`."""
    shutil.copytree(REPOSITORY_ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def read_page(name):
    return (REPOSITORY_ROOT / "docs" / name).read_text("utf-8")


def collapse_whitespace(text):
    return " ".join(text.split())


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_background_process(arguments, stack):
    """Start `python -m` with `arguments`, and terminate it when `stack` exits."""
    process = subprocess.Popen(
        [sys.executable, "-m", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    stack.enter_context(process)
    stack.callback(process.terminate)


def run_shell_block(block, stack):
    """Run each command in `block`, assert its exit code, and return the collapsed output."""
    output = ""
    for line in block.splitlines():
        arguments = shlex.split(line, comments=True)
        if arguments[-1] == "&":
            start_background_process(arguments[:-1], stack)
            continue
        result = run_cli(*arguments[1:])
        expected_exit_code = int(line.endswith(("# exits 1", "# 退出码为 1")))
        assert (arguments[0], result.exit_code) == ("slopewise", expected_exit_code), result.stderr
        output += collapse_whitespace(result.stdout + result.stderr)
    return output


def to_anchor(heading):
    """Return the anchor that GitHub generates for `heading`."""
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def run_examples(text):
    """Run the code blocks in `text`, and return the namespace that the Python blocks share.

    Each line of a `text` block must occur in the output of the block before it.
    """
    namespace = {}
    output = ""
    with ExitStack() as stack:
        for language, block in CODE_BLOCK_PATTERN.findall(text):
            if language == "python":
                with redirect_stdout(io.StringIO()) as stdout:
                    exec(block, namespace)
                output = collapse_whitespace(stdout.getvalue())
            elif language == "bash":
                output = run_shell_block(block, stack)
            else:
                lines = block.splitlines()
                assert [line for line in lines if collapse_whitespace(line) not in output] == []
    return namespace


def extract_numbers(value, includes_errors):
    """Return `value` as an array. For a fitted model, return its sorted estimates."""
    if isinstance(value, sw.Model):
        table = value.table()
        errors = table["standard_error"] if includes_errors else []
        return np.sort([number for number in [*table["coefficient"], *errors] if number])
    if hasattr(value, "bse"):
        return np.sort([*value.params, *value.bse])
    if hasattr(value, "coef_"):
        return np.sort([number for number in [value.intercept_, *value.coef_] if number])
    return np.asarray(list(value.values()) if isinstance(value, dict) else value, dtype=float)


@pytest.mark.slow
@pytest.mark.usefixtures("example_directory")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_documented_output(page):
    run_examples(page.read_text("utf-8").replace("8786", str(find_free_port())))


@pytest.mark.slow
@pytest.mark.usefixtures("example_directory")
def test_migration_tables_pair_calls_with_equal_results():
    python_sections, r_section = read_page("migration.md").split("\n## R\n")
    namespace = run_examples(python_sections)
    for peer_call, call in CALL_PAIR_PATTERN.findall(python_sections):
        expected = eval(peer_call, namespace)
        includes_errors = hasattr(expected, "bse")
        np.testing.assert_allclose(
            extract_numbers(eval(call, namespace), includes_errors),
            extract_numbers(expected, includes_errors),
            rtol=1e-5,  # scikit-learn's coordinate descent stops early.
            err_msg=call,
        )
    for _r_call, call in CALL_PAIR_PATTERN.findall(r_section):
        eval(call.replace("\\|", "|"), namespace)


@pytest.mark.parametrize(
    "page",
    [*PAGES, *REPOSITORY_ROOT.glob("C*.md"), REPOSITORY_ROOT / "examples/README.md"],
    ids=lambda page: page.relative_to(REPOSITORY_ROOT).as_posix(),
)
def test_links_resolve_to_file_and_heading(page):
    for path, anchor in LINK_PATTERN.findall(page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [to_anchor(heading) for heading in headings]


def test_manual_mentions_all_options_and_fit_attributes():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    option_classes = options.FitOptions, options.ReadOptions, options.OutputOptions
    names = [
        options.format_flag(field.name)
        for option_class in option_classes
        for field in fields(option_class)
    ]
    names += [name for name in dir(sw.Fit) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"`((fit|model)\.)?{name}\b", manual)] == []


def test_gallery_draws_every_figure():
    assert set(re.findall(r'\.plot\("(\w+)"', read_page("gallery.md"))) == set(FIGURE_NAMES)


def test_changelog_opens_with_current_version():
    changelog = (REPOSITORY_ROOT / "CHANGELOG.md").read_text("utf-8")
    assert re.findall(r"^## (\d\S+)", changelog, re.MULTILINE)[0] == sw.__version__
