"""Machine-readable output: a fit as strict JSON, and its descent history as CSV."""

import csv
import io
from typing import Any, BinaryIO

from slopewise.descent.run import Descent
from slopewise.diagnostics.result import AssessedResult
from slopewise.formatting.values import escape_unprintable
from slopewise.formula.design import Design
from slopewise.inference.coefficients import compute_overall_f_test
from slopewise.io.workbook_writer import validate_sheet_size, write_sheet
from slopewise.option_spelling import use_flag_spelling
from slopewise.reporting.prediction import predict_requested_row
from slopewise.reporting.scores import build_scores_record
from slopewise.reporting.strict_json import to_json_compatible

_DESCENT_RECORD_KEYS = (
    "rule",
    "iterations",
    "epochs",
    "batch_size",
    "learning_rate",
    "stable_rate",
    "suggested_rate",
    "initial_loss",
    "loss",
    "theta",
    "converged",
    "distance",
    "excess",
    "steps_left",
)
"""The attributes of `Descent` that appear in JSON."""


@use_flag_spelling()
def build_fit_record(result: AssessedResult) -> dict[str, Any]:
    """Return the JSON object that `--json` prints, with the keys that the manual documents."""
    model = result.model
    design = model.design
    statistics = model.statistics
    solution = result.solution
    row_totals = result.row_totals
    f_test = compute_overall_f_test(model)
    diagnostics = result.diagnostics if result.allows_extra_pass else None
    level_counts = {name: len(effect.level_index.keys) for name, effect in model.effects.items()}

    intercept_error = slope_errors = None
    if (standard_errors := model.standard_errors) is not None:
        intercept_error = standard_errors[0] if design.intercept else None
        slope_errors = standard_errors[1:]

    def map_term_names(values: Any) -> dict[str, float] | None:
        return None if values is None else dict(zip(design.names, values.tolist(), strict=True))

    record = {
        "target": design.target,
        "transform": design.transform,
        "rows_read": row_totals.read,
        "rows_used": row_totals.used,
        "rows_dropped": row_totals.dropped,
        "where": _build_selection_record(result),
        "weights": design.weights,
        "cluster": list(result.scan.design_spec.covariance_columns) or None,
        "intercept": model.coefficients[0],
        "coefficients": map_term_names(model.coefficients[1:]),
        "r2": statistics.r2,
        "adjusted_r2": statistics.adjusted_r2,
        "within_r2": statistics.within_r2,
        "absorbed": level_counts or None,
        "residual_sd": statistics.residual_sd,
        "intercept_standard_error": intercept_error,
        "standard_errors": map_term_names(slope_errors),
        "table": result.compute_estimates(),
        "f_statistic": f_test and f_test.statistic,
        "f_p_value": f_test and f_test.p_value,
        "aic": statistics.aic if model.has_likelihood else None,
        "bic": statistics.bic if model.has_likelihood else None,
        "variance_inflation": map_term_names(result.variance_inflation),
        "loss": result.options.loss,
        "quantile": None if model.loss.estimates_mean else model.loss.parameter,
        "ridge": solution.penalty.ridge,
        "lasso": solution.penalty.lasso,
        "positive": solution.penalty.positive,
        "optimality": solution.optimality,
        "huber_scale": result.huber_scale,
        "verdict": result.verdict,
        "descent": result.descent and _build_descent_record(result.descent),
        "optimum": None,
        **build_scores_record(result),
        "marginal_effects": result.marginal_effects,
        "assessment": result.assessment,
        "prediction": predict_requested_row(result),
        "worst_rows": diagnostics and diagnostics.worst,
        "notes": result.collect_notes(),
        "reading": result.table.read_description or None,
    }
    if result.requested_descent:
        record["optimum"] = {
            "intercept": solution.optimum.intercept,
            "coefficients": map_term_names(solution.optimum.slopes),
        }
    return dict(to_json_compatible(record))


def write_history(file: BinaryIO, descent: Descent, design: Design, is_workbook: bool) -> None:
    """Write the step, loss and θ of each recorded iterate of `descent`, leaving `file` open."""
    names = ["intercept", *design.names] if design.intercept else design.names
    # The prefix keeps a column's name from starting a spreadsheet formula.
    header = ["step", "loss", *(f"theta_{escape_unprintable(name)}" for name in names)]
    history = descent.history
    iterates = zip(history.step.tolist(), history.loss.tolist(), history.theta, strict=True)
    rows = ([step, loss, *theta.tolist()] for step, loss, theta in iterates)
    if is_workbook:
        validate_sheet_size(len(history.step) + 1, len(header))
        write_sheet(file, header, rows)
        return
    # Without a byte order mark, Excel assumes the system's legacy encoding.
    encoding = "utf-8" if "".join(header).isascii() else "utf-8-sig"
    text_file = io.TextIOWrapper(file, encoding, newline="")
    writer = csv.writer(text_file, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)
    text_file.detach()


def _build_selection_record(result: AssessedResult) -> dict[str, Any] | None:
    """Return the condition of `--where`, and how many `rows` it tested and `kept`."""
    if (note := result.selection_note) is None:
        return None
    details = note.details
    return {
        "condition": details["condition"],
        "rows": details["rows"],
        "kept": details["kept_count"],
    }


def _build_descent_record(descent: Descent) -> dict[str, Any]:
    return {key: getattr(descent, key) for key in _DESCENT_RECORD_KEYS}
