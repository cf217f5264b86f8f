"""The `check-gradient` command, which grades learners' code."""

import sys
from typing import Any

import click

import slopewise
from slopewise.cli import terminal
from slopewise.cli.flags import READ_OPTION_NAMES, build_click_options
from slopewise.cli.usage import LocalizedCommand
from slopewise.errors import DataError, OptionError
from slopewise.i18n import N_, _
lazy from slopewise.cli.submissions import build_grading_table, find_students, find_submissions
lazy from slopewise.grading.isolation import grade_in_subprocess
lazy from slopewise.grading.students import grade_student
lazy from slopewise.grading.task import DECLARED_SIGNATURES, GradingTask, build_template
lazy from slopewise.grading.verdicts import Grade
lazy from slopewise.io.output_files import expand_user, open_atomic_writer, validate_output_path
lazy from slopewise.io.workbook_writer import is_workbook_path
lazy from slopewise.reporting import grades as grade_reports
lazy from slopewise.reporting.lab_report import render_lab_report


@click.command(
    "check-gradient",
    cls=LocalizedCommand,
    help=N_(
        "Check your own loss, gradient and loop, and name the mistake.\n"
        "Each file is run, and what it computes is compared with correct code and with known "
        "mistakes. DATA stands in for a data file that is absent. The exit status is 1 unless "
        "every file is right."
    ),
    params=build_click_options("target", "features", *READ_OPTION_NAMES, "seed", "json"),
    epilog="check-gradient houses.csv --code my_lab.py\n"
    "check-gradient houses.csv --code my_lab.py --report lab.html\n"
    "check-gradient houses.csv --code submissions --per-student -o marks.csv\n"
    "check-gradient --template lab.py",
)
@click.argument("data", required=False, metavar=N_("DATA"))
# A Click option has a fixed arity, so the further paths in `--code a.py b.py` are positional.
@click.argument("extra_code_paths", nargs=-1, metavar="")
@click.option(
    "--code",
    "code_paths",
    metavar=N_("PATH..."),
    multiple=True,
    help=N_("Python files, notebooks or directories of them. They are run without a sandbox."),
)
@click.option(
    "--per-student",
    is_flag=True,
    help=N_("Give one mark to each subdirectory or `.zip` file in --code."),
)
@click.option(
    "--require",
    metavar=N_("PARTS"),
    default="",
    help=N_("Mark a file wrong if it lacks one of these parts: `loss,gradient,loop`."),
)
@click.option(
    "--template",
    "template_path",
    metavar=N_("FILE"),
    help=N_("Write a starter file, with the signature of each part."),
)
@click.option(
    "--report",
    "report_path",
    metavar=N_("FILE"),
    help=N_("Write a lab report of one submission, as HTML."),
)
@click.option(
    "-o",
    "--output",
    "output_path",
    metavar=N_("FILE"),
    help=N_("Write a row for each file, as .csv or .xlsx."),
)
@click.option(
    "--time-limit",
    metavar=N_("SECONDS"),
    type=click.FloatRange(0, 86_400, min_open=True),
    default=15,
    help=N_("The processor time for each file. The default is {default}."),
)
@click.option(
    "--memory-limit",
    metavar="MB",
    type=click.IntRange(128, 2**30),
    default=2048,
    help=N_("The memory for each file. The default is {default}."),
)
def run_check_gradient_command(
    data: str | None,
    extra_code_paths: tuple[str, ...],
    code_paths: tuple[str, ...],
    per_student: bool,
    require: str,
    template_path: str | None,
    report_path: str | None,
    output_path: str | None,
    time_limit: float,
    memory_limit: int,
    json: bool,
    **options: Any,
) -> None:
    """Grade each submission on rows of `data`. Exit with 1 unless all are correct."""
    required_components = _parse_components(require)
    if template_path is not None:
        _write_template(template_path, required_components)
        if not code_paths:
            return
    if data is None or not code_paths:
        raise OptionError(
            "{name} is missing. See {command} --help.",
            code="missing_argument",
            name=_("DATA") if data is None else "--code",
            command=click.get_current_context().command_path,
        )
    code_paths += extra_code_paths
    submissions = (find_students if per_student else find_submissions)(code_paths)
    if report_path is not None and (per_student or len(submissions) > 1):
        raise OptionError(
            "--report describes one submission. Give --code one file, without --per-student.",
            code="report_needs_one_file",
        )
    result = slopewise.fit(data, solver="exact", **options)._result
    table = build_grading_table(result)
    task = GradingTask(
        table, required_components, time_limit, memory_limit, report_path is not None
    )
    input_paths = [*result.table.paths, *submissions]
    if output_path is not None:
        validate_output_path(output_path, input_paths, "CSV/XLSX")
    if report_path is not None:
        validate_output_path(report_path, input_paths, "HTML")
    grade_path = grade_student if per_student else grade_in_subprocess
    grades = {str(path): grade_path(path, task) for path in submissions}
    first_grade = next(iter(grades.values()))
    if output_path is not None:
        with open_atomic_writer(output_path, input_paths, "CSV/XLSX") as file:
            grade_reports.write_gradebook(file, grades, is_workbook_path(output_path))
    if report_path is not None:
        with open_atomic_writer(report_path, input_paths, "HTML") as file:
            html = render_lab_report(submissions[0], first_grade)
            file.write(html.encode(errors="backslashreplace"))
    for path in filter(None, [output_path, report_path]):
        terminal.print_to_stderr(_("Wrote {path}", path=path))

    is_single_file = not per_student and list(map(expand_user, code_paths)) == submissions[:1]
    _print_grades(grades, is_single_file, json)
    sys.exit(0 if all(grade.status == "right" for grade in grades.values()) else 1)


def _parse_components(text: str) -> tuple[str, ...]:
    """Return the components in the value of --require. Raise `OptionError` for any other word."""
    components = tuple(dict.fromkeys(text.replace("，", ",").replace(",", " ").split()))
    for component in components:
        if component not in DECLARED_SIGNATURES:
            raise OptionError(
                "--require takes some of `loss,gradient,loop`; got {value!r}.",
                code="invalid_option",
                value=component,
            )
    return components


def _write_template(path: str, components: tuple[str, ...]) -> None:
    """Write the starter file, unless that would replace a file, which may be a learner's work."""
    if expand_user(path).is_file():
        raise DataError(
            "{path} exists already. Give --template a new file.", code="file_exists", path=path
        )
    with open_atomic_writer(path) as file:
        file.write(build_template(components).encode())
    terminal.print_to_stderr(_("Wrote {path}", path=path))


def _print_grades(grades: dict[str, Grade], is_single_file: bool, json: bool) -> None:
    """Print `grades`. Raise `DataError` instead for a single file that is unchecked."""
    first_grade = next(iter(grades.values()))
    width = terminal.get_page_width()
    if json:
        records = [grade_reports.build_grade_record(name, grade) for name, grade in grades.items()]
        terminal.print_json(records[0] if is_single_file else records)
    elif not is_single_file:
        terminal.print_page(grade_reports.build_gradebook_summary(grades, width))
    elif first_grade.status == "unchecked":
        raise DataError(
            "The code is unchecked. {reason}",
            code="submission_unchecked",
            reason=first_grade.message,
        )
    else:
        terminal.print_page(grade_reports.build_grade_summary(first_grade, width))
