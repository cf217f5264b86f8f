"""The ANOVA table and the Wald test, for the text summary and the report."""

from slopewise.diagnostics.result import AssessedResult
from slopewise.formatting.text_layout import Page
from slopewise.formatting.values import format_number, format_p_value
from slopewise.i18n import _


def add_hypothesis_tests(page: Page, result: AssessedResult) -> None:
    """Add notes on the covariance estimate, and any requested ANOVA table and Wald test."""
    covariance = result.model.covariance_estimate
    if (lags := getattr(covariance, "lags", None)) is not None:
        text = _("HAC errors are Newey and West's, in row order and up to lag {lags:,}.", lags=lags)
        page.add_paragraph(text, "faint")
    if getattr(covariance, "is_clipped", False):
        text = _(
            "The two-way estimate gave some linear combinations of coefficients a negative "
            "variance. They have no test or interval. Setting that variance to zero increased the "
            "other standard errors."
        )
        page.add_paragraph(text, "faint")

    if result.anova:
        page.add_blank_line()
        page.add_paragraph(_("Each term, given the others that do not contain it (type II):"))
        rows = (
            [term, f"{dof:,}", format_number(f_statistic, 4), format_p_value(p_value)]
            for term, dof, f_statistic, p_value in result.anova
        )
        page.add_table([_("term"), _("df"), "F", "p"], rows)

    if wald_test := result.hypothesis:
        text = _(
            "Hypothesis {hypothesis}: F({df:,}, {residual_df}) = {f}, p {p}.",
            hypothesis=wald_test.hypothesis,
            df=wald_test.df,
            residual_df=wald_test.residual_df,
            f=format_number(wald_test.f_statistic, 4),
            p=format_p_value(wald_test.p_value),
        )
        page.add_blank_line()
        page.add_paragraph(text)
        if wald_test.estimate is not None:
            text = _(
                "Its left side minus its right is {difference}, with a standard error of "
                "{standard_error}.",
                difference=format_number(wald_test.estimate),
                standard_error=format_number(wald_test.standard_error, 4),
            )
            page.add_paragraph(text)
