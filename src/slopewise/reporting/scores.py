"""Scores of a fit and comparisons of several fits, as text and as JSON."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slopewise.diagnostics.result import AssessedResult
from slopewise.errors import DataError
from slopewise.formatting.text_layout import DEFAULT_PAGE_WIDTH, Page
from slopewise.formatting.values import format_number, format_p_value, get_loss_labels
from slopewise.i18n import _
from slopewise.model_selection.metrics import LossScores, Scores
from slopewise.option_spelling import use_flag_spelling
from slopewise.reporting.strict_json import to_json_compatible
from slopewise.text import format_count
lazy from slopewise.model_selection.model_comparison import (
    NestedTest,
    compute_nested_f_test,
    get_comparable_aics,
)
lazy from slopewise.model_selection.scoring import ScoringResult

# Widths in the comparison table, in characters.
_MIN_FORMULA_WIDTH = 24
_SCORE_COLUMNS_WIDTH = 42
_AIC_COLUMN_WIDTH = 10


def add_scores(page: Page, result: AssessedResult) -> None:
    """Add a table of the training, test and cross-validation scores that exist, and its notes."""
    rows = []
    try:
        if result.allows_extra_pass or result.test:
            rows.append([_("training"), *_format_scores(result.train)])
    except DataError as error:  # The training rows cannot be read again.
        page.add_paragraph(error.args[0], "alarm", "! ")
    if result.test:
        rows.append([_("test"), *_format_scores(result.test)])
    if cv := result.cv:
        label = _("{folds}-fold CV", folds=cv.folds)
        if result.convergence_warnings:
            label = _("{name} (optimum)", name=label)
        cv_scores = (cv.r2, cv.rmse) if cv.loss is None else (cv.loss,)
        rows.append([label, f"{cv.rows:,}", *map(format_number, cv_scores), "", ""])
    if rows:
        if result.model.loss.estimates_mean:
            metric_names = ["R²", "RMSE", "MAE", _("range accuracy")]
        else:
            metric_names = [get_loss_labels(result.model.loss).score, _("rows below"), "MAE"]
        header = ["", _("rows"), *metric_names]
        # Range accuracy flatters any model. It is for lab reports, which configure a descent.
        if result.model.loss.estimates_mean and not result.requested_descent:
            header.pop()
        page.add_table(header, [row[: len(header)] for row in rows])

    if column := result.scan.design_spec.fold_column:
        if result.options.cv_time:
            text = _("Each fold is predicted from the rows with an earlier {name}.", name=column)
        else:
            text = _("No group of {name} is split between folds.", name=column)
        page.add_paragraph(text, "faint")
    if result.test_result:
        for warning in collect_scoring_warnings(result.test_result):
            page.add_paragraph(warning, "faint")


def _format_scores(scores: Scores | LossScores) -> list[str]:
    """Return the cells for `scores` in the table: the row count, then each metric."""
    if isinstance(scores, LossScores):
        loss, mae = map(format_number, (scores.loss, scores.mae))
        return [f"{scores.rows:,}", loss, f"{scores.share_below:.1%}", mae]
    r2, rmse, mae = map(format_number, (scores.r2, scores.rmse, scores.mae))
    accuracy = "–" if np.isnan(scores.range_accuracy) else f"{scores.range_accuracy:.2f}%"
    return [f"{scores.rows:,}", r2, rmse, mae, accuracy]


def collect_scoring_warnings(scoring_result: ScoringResult) -> list[str]:
    """Return the warnings about unscored rows and unseen levels in `scoring_result`."""
    warnings = []
    if scoring_result.scores.rows < scoring_result.rows_read:
        warning = _(
            "Scored {scored_count:,} of the {rows} of {table}; the rest lack a value or a "
            "prediction.",
            code="rows_unscored",
            scored_count=scoring_result.scores.rows,
            rows=format_count(scoring_result.rows_read, "row"),
            table=scoring_result.table_name,
        )
        warnings.append(warning)
    if scoring_result.unseen_warning:
        warnings.append(scoring_result.unseen_warning)
    return warnings


def build_scores_record(result: AssessedResult) -> dict[str, Any]:
    """Return the JSON keys for the scores, the kind of standard error and the hypothesis tests."""
    return {
        "train": result.train if result.allows_extra_pass or result.test else None,
        "test": result.test,
        "cv": result.cv,
        "errors": getattr(result.model.covariance_estimate, "kind", None),
        "lags": getattr(result.model.covariance_estimate, "lags", None),
        "anova": result.anova,
        "hypothesis": result.hypothesis,
    }


def build_comparison_summary(
    results: Sequence[AssessedResult], width: int = DEFAULT_PAGE_WIDTH
) -> Page:
    """Return a page that compares cross-validated `results`, which are sorted best first."""
    page = Page(width)
    best = results[0]
    assert best.cv is not None
    page.add_paragraph(_("Best: {formula}", formula=best.options.formula), "strong")
    text = _(
        "{folds}-fold cross-validation on the same {rows} of {read:,}, in the units of {target}.",
        folds=best.cv.folds,
        rows=format_count(best.row_totals.used, "row"),
        read=best.row_totals.read,
        target=best.design.target,
    )
    if best.selection_note:
        page.add_paragraph(best.selection_note)
    page.add_paragraph(text)
    for note in best.table.file_notes:
        page.add_paragraph(note, prefix="- ")
    page.add_blank_line()
    records = build_comparison_records(results)
    _add_comparison_table(page, results, [record["aic"] for record in records], width)

    page.add_blank_line()
    for record in records:
        if record["against"]:
            text = _(
                "{formula} against {nested_formula}: F {f} on {df:,} df, p {p}.",
                formula=record["formula"],
                nested_formula=record["against"],
                f=format_number(record["f_statistic"], 4),
                df=record["df"],
                p=format_p_value(record["p_value"]),
            )
            page.add_paragraph(text, prefix="- ")
    page.add_blank_line()
    for result in results:
        for finding in result.brief_assessment.findings:
            if finding.level == "bad":
                text = _("{name}: {text}", name=result.options.formula, text=finding.text)
                page.add_paragraph(text, "alarm", "! ")
    return page


def _add_comparison_table(
    page: Page, results: Sequence[AssessedResult], aics: list[float | None], width: int
) -> None:
    """Add a row for each of `results`, with the number of folds where it loses to the first."""
    best = results[0]
    assert best.cv is not None
    _best_score, best_fold_scores = best.cv.criterion
    has_r2 = best.model.loss.estimates_mean
    has_aic = any(aic is not None for aic in aics)

    header = [_("formula"), _("terms"), get_loss_labels(best.model.loss).score]
    formula_width = width - _SCORE_COLUMNS_WIDTH
    if has_r2:
        header.append("R²")
    if has_aic:
        header.append("AIC")
        formula_width -= _AIC_COLUMN_WIDTH
    header.append(_("folds lost"))

    rows = []
    for result, aic in zip(results, aics, strict=True):
        assert result.cv is not None
        score, fold_scores = result.cv.criterion
        row = [str(result.options.formula), f"{len(result.design.terms):,}", format_number(score)]
        if has_r2:
            row.append(format(result.cv.r2, ".1e" if result.cv.r2 <= -1000 else ".4f"))
        if has_aic:
            row.append("–" if aic is None else f"{aic:.1f}")
        if result is best:
            row.append("")
        else:
            lost_count = np.greater(fold_scores, best_fold_scores).sum()
            row.append(_("{count} of {total}", count=lost_count, total=len(fold_scores)))
        rows.append(row)
    page.add_table(header, rows, max(formula_width, _MIN_FORMULA_WIDTH))


@use_flag_spelling()
def build_comparison_records(results: Sequence[AssessedResult]) -> list[dict[str, Any]]:
    """Return a JSON object for each of `results`, with its F test against a nested model."""
    models = [result.model for result in results]
    records = []
    for result, aic in zip(results, get_comparable_aics(models), strict=True):
        test_fields: dict[str, Any] = dict.fromkeys(NestedTest._fields)
        spanned_indices = [
            index
            for index, other in enumerate(results)
            if other.options.formula in result.spanned_formulas
        ]
        if nested_test := compute_nested_f_test(result.model, models, spanned_indices):
            test_fields = nested_test._asdict()
            test_fields["against"] = results[nested_test.against].options.formula
        record = {
            "formula": result.options.formula,
            "rows_used": result.row_totals.used,
            "terms": len(result.design.terms),
            "cv": result.cv,
            "aic": aic,
            **test_fields,
            "notes": result.collect_notes(result.brief_assessment),
        }
        records.append(to_json_compatible(record))
    return records
