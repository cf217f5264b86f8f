"""Notes on a fit other than its findings: how the table was processed, and how to read the fit."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from slopewise import compatibility
from slopewise.dataset.notes import iter_column_notes, iter_row_notes
from slopewise.dataset.problem import TableSolution
from slopewise.dataset.scan import Scan
from slopewise.dataset.screening import TOO_MANY_LEVELS_REASON, format_excluded_column
from slopewise.diagnostics.finding import Finding, Remedy
from slopewise.fixed_effects.within import Absorption
from slopewise.i18n import N_, FormattedValue, _
from slopewise.linalg.least_squares import Dependency
from slopewise.pipeline.result import FitResult
from slopewise.text import format_alternatives, format_count, format_list, join_sentences

_MAX_LISTED_DEPENDENCIES = 5
_MAX_LISTED_SUMMANDS = 8
_UNUSABLE_REASONS = ("constant", "empty", "lists")
"""The exclusion reasons of columns that no option can turn into a feature."""
_LABEL_BY_KIND = {
    "leak": N_("target leakage"),
    "no_better_than_mean": N_("overall significance"),
    "overfit": N_("overfitting"),
    "serial_correlation": N_("serial correlation"),
    "outlier": N_("outliers"),
    "curvature": N_("curvature of the residuals"),
    "unequal_variance": N_("unequal variance"),
    "collinearity": N_("collinearity"),
}


def iter_table_notes(scan: Scan, solution: TableSolution) -> Iterator[str]:
    """Yield the notes on dropped rows, excluded columns, encodings and absorbed effects."""
    yield from iter_row_notes(scan.dataset, scan.row_counts)
    yield from _iter_exclusion_notes(scan, solution)
    yield from _iter_dependency_notes(scan, solution)
    yield from iter_column_notes(scan.dataset, scan.row_counts, scan.design_spec, solution.design)
    if scan.absorption:
        yield from _iter_absorption_notes(scan.absorption)


def iter_fit_notes(result: FitResult, findings: Iterable[Finding]) -> Iterator[str]:
    """Yield the notes on how to interpret `result`, except what `findings` already explain."""
    design, statistics = result.design, result.model.statistics
    omitted_row_count = result.row_totals.held_out - (result.test.rows if result.test else 0)
    if omitted_row_count > 0:
        yield _(
            "The test score omits {rows} of unseen categories.",
            code="test_rows_omitted",
            rows=format_count(omitted_row_count, "row"),
        )
    has_features = design.terms or design.absorbed
    is_explained = any(finding.kind in ("leak", "overfit") for finding in findings)
    if statistics.is_exact and statistics.tss and has_features and not is_explained:
        yield _(
            "{target} follows exactly from the features.", code="exact_fit", target=design.target
        )
    if (fold_column := result.scan.design_spec.fold_column) in design.absorbed:
        yield _(
            "Each fold holds new levels of {name}, which get the average effect.",
            code="fold_column_absorbed",
            name=fold_column,
        )
    if not design.intercept:
        yield _(
            "Without an intercept, R² is measured about zero rather than about the mean.",
            code="uncentered_r2",
        )
    if not design.is_target_untransformed:
        yield _(
            "Coefficients, the residual SD and the R² beside it are for {response}; predictions "
            "and their scores are for {target}.",
            code="target_transformed",
            response=design.response_name,
            target=design.target,
        )


def describe_unchecked_kinds(kinds: Iterable[str]) -> str:
    """Return the sentence that lists the `kinds` of finding that were not checked."""
    labels = (FormattedValue.from_value(kind, _(_LABEL_BY_KIND[kind])) for kind in kinds)
    return _("Not checked: {kinds}.", code="checks_skipped", kinds=format_list(labels, 10))


def _iter_exclusion_notes(scan: Scan, solution: TableSolution) -> Iterator[str]:
    """Yield the notes on columns that were screened out, are constant, or were absorbed."""
    design = scan.dataset.design
    exclusion_reasons = {
        name: scan.excluded_columns[name]
        for name in scan.design_spec.column_types
        if name in scan.excluded_columns
    }
    for name, levels in design.levels.items():
        if len(levels) == 1 and design.intercept:
            exclusion_reasons[name] = "constant"

    dependent_indices = {dependency.term for dependency in solution.dependencies}
    retained_terms = set(solution.design.terms)
    absorbed_names = []
    for index, term in enumerate(design.terms):
        if term in retained_terms or index in dependent_indices:
            continue
        if scan.absorption and scan.absorption.raw_gram.stats.sd[index]:
            absorbed_names.append(design.names[index])
        else:
            exclusion_reasons[design.names[index]] = "constant"

    if exclusion_reasons:
        yield _describe_excluded_columns(exclusion_reasons, solution)
    if absorbed_names:
        yield _(
            "Left out {names}, which the effects of {columns} explain wholly.",
            code="terms_absorbed",
            names=format_list(absorbed_names, 12),
            columns=format_list(design.absorbed),
        )


def _describe_excluded_columns(exclusion_reasons: dict[str, str], solution: TableSolution) -> str:
    """Return the note that lists the columns in `exclusion_reasons`, and how to use them."""
    columns = [format_excluded_column(name, reason) for name, reason in exclusion_reasons.items()]
    note = _("Left out {columns}.", code="columns_excluded", columns=format_list(columns, 12))
    remedies = list(_iter_exclusion_remedies(exclusion_reasons, solution))
    return _(
        join_sentences([note, *(remedy.text for remedy in remedies)]),
        column_names=list(exclusion_reasons),
        remedy_codes=[remedy.code for remedy in remedies],
    )


def _iter_exclusion_remedies(
    exclusion_reasons: dict[str, str], solution: TableSolution
) -> Iterator[Remedy]:
    """Yield advice on how to use the columns in `exclusion_reasons` that can be used."""
    high_cardinality_names, usable_names = [], []
    for name, reason in exclusion_reasons.items():
        if reason == TOO_MANY_LEVELS_REASON:
            high_cardinality_names.append(name)
        elif reason not in _UNUSABLE_REASONS:
            usable_names.append(name)

    if usable_names:
        names = FormattedValue.from_value(usable_names, format_alternatives(usable_names[:3]))
        if solution.options.formula:
            advice = _(
                "Write {names} into the formula to use it.", code="add_to_formula", names=names
            )
        elif len(usable_names) == len(exclusion_reasons):
            advice = _("Name a column with -x to use it.", code="select_features")
        else:
            advice = _("Name {names} with -x to use it.", code="select_features", names=names)
        yield Remedy(advice)
    if high_cardinality_names:
        options = replace(solution.options, absorb=tuple(high_cardinality_names))
        if compatibility.find_conflict(options):
            advice = _(
                "To use {names}, first group the values into fewer levels.",
                code="merge_levels",
                names=format_list(high_cardinality_names),
            )
        else:
            alternatives = format_alternatives(high_cardinality_names)
            advice = _(
                "If {names} names groups of rows, give it to --absorb.",
                code="absorb_column",
                names=FormattedValue.from_value(high_cardinality_names, alternatives),
            )
        yield Remedy(advice)


def _iter_dependency_notes(scan: Scan, solution: TableSolution) -> Iterator[str]:
    """Yield the notes on terms that were removed as linear combinations of other terms."""
    design = scan.dataset.design
    for dependency in solution.dependencies[:_MAX_LISTED_DEPENDENCIES]:
        if design.absorbed:
            yield _describe_within_dependency(dependency, design.names)
        else:
            yield _describe_dependency(dependency, design.names)
    if unlisted_dependencies := solution.dependencies[_MAX_LISTED_DEPENDENCIES:]:
        yield _(
            "Also dependent, and left out: {names}.",
            code="more_dependent_terms",
            names=format_list(design.names[unlisted.term] for unlisted in unlisted_dependencies),
        )


def _describe_within_dependency(dependency: Dependency, term_names: tuple[str, ...]) -> str:
    """Return the note on a `dependency` that holds once the fixed effects are absorbed."""
    other_names = [term_names[index] for index in dependency.coefficients]
    others = format_list([*other_names, _("the absorbed effects")])
    return _(
        "Left out {name}, which follows from {others}.",
        code="dependent_term_within_effects",
        name=term_names[dependency.term],
        others=FormattedValue.from_value(other_names, others),
    )


def _describe_dependency(dependency: Dependency, term_names: tuple[str, ...]) -> str:
    """Return the note that gives `dependency` as an equation, or says its term is constant."""
    name = term_names[dependency.term]
    if not dependency.coefficients:
        return _(
            "Left out {name}, which is constant but for rounding.",
            code="nearly_constant_term",
            name=name,
        )
    coefficients = {term_names[index]: value for index, value in dependency.coefficients.items()}
    note = _(
        "Left out {name}, because {name} = {expression} in every row.",
        code="dependent_term",
        name=name,
        expression=_format_linear_combination(dependency, term_names),
    )
    return _(note, constant=dependency.constant, coefficients=coefficients)


def _format_linear_combination(dependency: Dependency, term_names: tuple[str, ...]) -> str:
    """Format the right side of `dependency`, as in "3 + 2·a − b"."""
    summands = [(value, term_names[index]) for index, value in dependency.coefficients.items()]
    if dependency.constant:
        summands.insert(0, (dependency.constant, ""))
    text = ""
    for coefficient, name in summands[:_MAX_LISTED_SUMMANDS]:
        magnitude = f"{abs(coefficient):.6g}"
        if not name:
            product = magnitude
        elif magnitude == "1":
            product = name
        else:
            product = f"{magnitude}·{name}"
        text += (" − " if coefficient < 0 else " + ") + product
    leading_coefficient = summands[0][0]
    text = text.removeprefix(" + ") if leading_coefficient > 0 else "−" + text[len(" − ") :]
    return text + " + …" if len(summands) > _MAX_LISTED_SUMMANDS else text


def _iter_absorption_notes(absorption: Absorption) -> Iterator[str]:
    """Yield the notes on the singletons, connected components and accuracy of `absorption`."""
    if absorption.singleton_count:
        yield _(
            "The effects fit {rows} exactly, for being alone in a level. Such singletons tell "
            "nothing about the slopes.",
            code="singleton_rows",
            rows=format_count(absorption.singleton_count, "row"),
        )
    if absorption.component_count > 1:
        yield _(
            "The absorbed levels fall into {component_count:,} groups with no row in common. "
            "Effects can be compared only within a group.",
            code="disconnected_levels",
            component_count=absorption.component_count,
        )
    if absorption.iterations:
        yield _(
            "Absorbing took {iterations}, and the effects' normal equations hold to "
            "{tolerance:.0e}.",
            code="absorption_accuracy",
            iterations=format_count(absorption.iterations, "iteration"),
            tolerance=max(2 * absorption.optimality, 1e-14),
        )
