"""The text summary of a fit. The HTML report reuses its `add_*` functions."""

from slopewise.diagnostics.finding import Severity
from slopewise.diagnostics.result import AssessedResult
from slopewise.diagnostics.verdict import format_stable_rate
from slopewise.formatting.text_layout import DEFAULT_PAGE_WIDTH, Page, TextStyle
from slopewise.formatting.values import (
    capitalize_first_letter,
    describe_descent_method,
    describe_objective,
    estimate_term_importances,
    format_equation,
    format_fit_equation,
    format_number,
    format_p_value,
    format_predicted_quantity,
)
from slopewise.i18n import N_, _
from slopewise.inference.coefficients import (
    compute_coefficient_estimates,
    compute_overall_f_test,
)
from slopewise.model.covariance import NoCovariance
from slopewise.model.linear_model import LinearModel
from slopewise.option_spelling import spell_options
from slopewise.reporting.coefficient_table import add_coefficient_table, add_fit_coefficient_table
from slopewise.reporting.effect_table import add_marginal_effects
from slopewise.reporting.hypotheses import add_hypothesis_tests
from slopewise.reporting.prediction import format_input_values, predict_requested_row
from slopewise.reporting.scores import add_scores
from slopewise.text import format_count, format_list, join_clauses, join_sentences

_MAX_PRINTED_PARAMETERS = 12
_STYLE_AND_PREFIX_BY_SEVERITY: dict[Severity, tuple[TextStyle, str]] = {
    "bad": ("alarm", "! "),
    "caution": ("caution", "- "),
    "good": ("plain", "- "),
}


def build_fit_summary(result: AssessedResult, width: int = DEFAULT_PAGE_WIDTH) -> Page:
    """Return the summary of `result`, wrapped to `width` columns, with the worst findings first."""
    page = Page(width)
    add_findings(page, result, "bad")
    page.add_blank_line()
    page.add_paragraph(format_fit_equation(result), "strong")
    page.add_paragraph(describe_training_rows(result))
    if result.table.read_description:
        page.add_paragraph(result.table.read_description, "faint")
    add_median_note(page, result.model)
    add_prediction(page, result)
    page.add_blank_line()
    add_findings(page, result, "caution")

    page.add_blank_line()
    optimal_coefficients = None
    if result.requested_descent:
        optimum = result.solution.optimum
        optimal_coefficients = optimum.slopes.tolist()
        if result.design.intercept:
            optimal_coefficients.insert(0, float(optimum.intercept))
    add_fit_coefficient_table(page, result, optimal_coefficients)
    page.add_blank_line()
    add_fit_statistics(page, result.model)
    page.add_blank_line()
    add_scores(page, result)
    add_hypothesis_tests(page, result)
    add_marginal_effects(page, result)
    page.add_blank_line()
    is_detailed = result.requested_descent is not None
    add_training_summary(page, result, has_findings=True, is_detailed=is_detailed)

    page.add_blank_line()
    add_findings(page, result, "good")
    for note in collect_table_and_fit_notes(result):
        page.add_paragraph(note, prefix="- ")
    if unchecked_note := result.unchecked_note:
        page.add_paragraph(unchecked_note, "faint", "- ")
    if not result.allows_extra_pass:
        text = _("Training MAE and a search for outliers need another pass: add --diagnostics.")
        page.add_paragraph(result.spell_options(text), "faint", "- ")
    return page


def build_model_summary(model: LinearModel) -> Page:
    """Return the equation, coefficients and statistics of a `model` that has no training rows."""
    page = Page()
    page.add_paragraph(format_equation(model), "strong")
    rows = _("Fitted on {rows}.", rows=format_count(model.statistics.row_count, "row"))
    page.add_paragraph(join_sentences([rows, _describe_weights(model)]))
    add_median_note(page, model)
    page.add_blank_line()
    estimates = compute_coefficient_estimates(model, 0.95, None)
    add_coefficient_table(page, model, estimates, lambda: estimate_term_importances(model))
    page.add_blank_line()
    add_fit_statistics(page, model)
    return page


def add_findings(page: Page, result: AssessedResult, severity: Severity) -> None:
    """Add a paragraph for each finding of exactly this `severity`."""
    style, prefix = _STYLE_AND_PREFIX_BY_SEVERITY[severity]
    for finding in result.assessment.findings:
        if finding.level == severity:
            page.add_paragraph(finding.text, style, prefix)


def collect_table_and_fit_notes(result: AssessedResult) -> list[str]:
    """Return the notes, except the one that `describe_training_rows` includes."""
    notes = (*result.table_notes, *result.fit_notes)
    return [note for note in notes if note is not result.selection_note]


def add_median_note(page: Page, model: LinearModel) -> None:
    """Say that the predictions are medians, if a mean was fitted to a transformed target."""
    if model.predicts_median:
        text = _(
            "Predictions of {y} are medians, not means, because its {transform} was fitted. For "
            "means, which suit totals, predict with --retransform mean.",
            code="predictions_are_medians",
            y=model.design.target,
            transform=model.design.transform,
        )
        page.add_paragraph(spell_options(text, [model.design.target]))


def add_prediction(page: Page, result: AssessedResult) -> None:
    """Add the prediction for the `predict` option, if there is one, and its warnings."""
    if (row := predict_requested_row(result)) is None:
        return
    placeholders = {
        "inputs": format_input_values(row.given),
        "y": format_predicted_quantity(result.model),
        "value": format_number(row.prediction, 8),
    }
    if row.lower is None:
        text = _("For {inputs}, the model predicts {y} = {value}.", **placeholders)
    else:
        text = _(
            "For {inputs}, the model predicts {y} = {value} (95% interval for a new row: {lower} "
            "to {upper}).",
            lower=format_number(row.lower, 8),
            upper=format_number(row.upper, 8),
            **placeholders,
        )
    page.add_paragraph(text, "strong")
    for warning in row.warnings:
        page.add_paragraph(warning, "caution")


def describe_training_rows(result: AssessedResult) -> str:
    """Return sentences on which rows were fitted, and on the columns that weight and group them."""
    sentences = [
        result.selection_note or "",
        _describe_row_counts(result),
        _describe_weights(result.model),
    ]
    if getattr(result.model.covariance_estimate, "kind", None) == "clustered":
        names = format_list(result.scan.design_spec.covariance_columns)
        sentences.append(_("Standard errors are clustered by {names}.", names=names))
    return join_sentences(sentences)


def _describe_weights(model: LinearModel) -> str:
    name = model.design.weights
    return _("Rows are weighted by {name}.", name=name) if name else ""


def _describe_row_counts(result: AssessedResult) -> str:
    """Return a sentence on how many rows were read, fitted, held out and dropped."""
    totals = result.row_totals
    exclusions = []
    if totals.held_out:
        exclusions.append(_("{held_out:,} held out", held_out=totals.held_out))
    if totals.dropped:
        exclusions.append(_("{dropped:,} dropped", dropped=totals.dropped))
    if result.selection_note and exclusions:
        template = N_("Fitted on {used:,} of those ({exclusions}).")
    elif result.selection_note:
        template = N_("Fitted on all of those.")
    elif exclusions:
        template = N_("Fitted on {used:,} of the {read:,} rows of {table} ({exclusions}).")
    else:
        template = N_("Fitted on all {used:,} rows of {table}.")
    return _(
        template,
        used=totals.used,
        read=totals.read,
        table=result.table.name,
        exclusions=join_clauses(exclusions or [""]),
    )


def add_fit_statistics(page: Page, model: LinearModel) -> None:
    """Add one paragraph with R², the residual SD, the F test, AIC and BIC, where they apply."""
    statistics = model.statistics
    clauses = []
    if model.loss.estimates_mean:  # Squared residuals do not measure a quantile fit.
        r2 = f"R² {format_number(statistics.r2, 6)}"
        if not isinstance(model.covariance_estimate, NoCovariance):
            adjusted_r2 = format_number(statistics.adjusted_r2, 6)
            r2 = _("{r2} (adjusted {adjusted})", r2=r2, adjusted=adjusted_r2)
        clauses.append(r2)
        if statistics.within_r2 is not None:
            clauses.append(_("within R² {value}", value=format_number(statistics.within_r2, 6)))
        clauses.append(_("residual SD {value}", value=format_number(statistics.residual_sd)))
    f_test = compute_overall_f_test(model)
    if f_test and not statistics.is_exact:
        f_statistic = format_number(f_test.statistic, 4)
        clauses.append(_("F {f} (p {p})", f=f_statistic, p=format_p_value(f_test.p_value)))
        if model.has_likelihood:
            clauses += [f"AIC {statistics.aic:.1f}", f"BIC {statistics.bic:.1f}"]
    if clauses:
        page.add_paragraph(join_clauses(clauses))


def add_training_summary(
    page: Page, result: AssessedResult, *, has_findings: bool = False, is_detailed: bool = True
) -> None:
    """Add the convergence verdict, the descent, the objective and the gradient check.

    If `page` already `has_findings`, a verdict that is also a finding is not repeated. Unless
    `is_detailed`, the verdict is all that is said of the descent and its gradient.
    """
    if not result.convergence_warnings:
        page.add_paragraph(result.verdict, "good")
    elif not has_findings:
        page.add_paragraph(result.verdict, "alarm")
    if is_detailed and (descent := result.descent):
        sentences = [
            _(
                "{method}: loss {initial_loss} → {final_loss}.",
                method=capitalize_first_letter(describe_descent_method(descent, result)),
                initial_loss=format_number(descent.initial_loss),
                final_loss=format_number(descent.loss),
            )
        ]
        if descent.stable_rate is not None and not descent.batch_size:
            stable_rate = format_stable_rate(descent.stable_rate)
            sentences.append(_("The largest stable rate is {rate}.", rate=stable_rate))
        page.add_paragraph(join_sentences(sentences))
        if result.requested_descent and len(descent.theta) <= _MAX_PRINTED_PARAMETERS:
            theta = ", ".join(format_number(value, 7) for value in descent.theta)
            page.add_paragraph(f"θ = [{theta}]")
    for sentence in describe_objective(result):
        page.add_paragraph(sentence)
    if is_detailed and result.options.solver != "exact":
        check = result.gradient_check
        outcome = check.message[0].lower() + check.message[1:]
        text = _("Gradient check: {outcome}", outcome=outcome)
        page.add_paragraph(text, "plain" if check else "alarm")
