"""Checks of clustered standard errors, which are only asymptotically valid."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from slopewise.concurrency.threads import use_single_threaded_blas
from slopewise.diagnostics.context import AssessmentContext
from slopewise.diagnostics.finding import Finding, Remedy, Severity, build_finding
from slopewise.formula.terms import iter_term_columns
from slopewise.i18n import _
from slopewise.inference.coefficients import describe_negative_variances, format_coefficient_names
from slopewise.inference.covariance.classical import ClassicalCovariance
from slopewise.io.groups import factorize_column
from slopewise.model.covariance import NoCovariance
from slopewise.text import format_list

_CAUTION_CLUSTER_COUNT = 20
_BAD_CLUSTER_COUNT = 5
_MAX_EXAMINED_TERMS = 40
_MIN_ERROR_RATIO = 1 / 3
"""A two-way standard error below this fraction of the classical one is suspect."""


def check_cluster_count(context: AssessmentContext) -> Iterator[Finding]:
    """Yield a `few_clusters` finding if there are too few clusters for reliable standard errors."""
    covariance = context.result.model.covariance_estimate
    severity: Severity
    if covariance == NoCovariance("few_clusters"):
        severity = "bad"
        text = _(
            "There are too few clusters to give any standard error.",
            code="clustered_errors_undefined",
        )
    elif not isinstance(covariance, NoCovariance) and covariance.kind == "clustered":
        cluster_count = covariance.degrees_of_freedom + 1
        if cluster_count >= _CAUTION_CLUSTER_COUNT:
            return
        severity = "bad" if cluster_count < _BAD_CLUSTER_COUNT else "caution"
        text = _(
            "With only {cluster_count} clusters, the intervals and p-values may mislead.",
            code="clustered_errors_unreliable",
            cluster_count=cluster_count,
        )
    else:
        return
    advice = _("More clusters are needed, or a finer column to cluster by.", code="add_clusters")
    yield build_finding("few_clusters", severity, text, Remedy(advice))


def check_dominant_clusters(context: AssessmentContext) -> Iterator[Finding]:
    """Yield a `few_clusters` finding for the terms that vary mostly within one of many clusters.

    A treatment of one cluster is such a term. The fit removes that cluster's error, so the
    clustered variance omits it (MacKinnon and Webb, 2017).
    """
    covariance, design = context.covariance, context.design
    if not (context.cluster_columns and covariance and context.assessed_fit):
        return
    if covariance.degrees_of_freedom + 1 < _CAUTION_CLUSTER_COUNT:
        return
    indices = [
        index
        for index, term in enumerate(design.terms)
        if index + 1 not in covariance.inestimable_indices
        and not set(iter_term_columns(term)) <= set(context.cluster_columns)
    ][:_MAX_EXAMINED_TERMS]
    sample = context.sample
    root = sample.fit.whitening.root[1:]
    weights = (root @ root[indices].T) * sample.fit.solution.stats.features.sd[:, None]
    # Each row's share in a coefficient's variance: its partial leverage.
    with use_single_threaded_blas():
        shares = np.square(sample.x @ weights * sample.root_weights[:, None])
    shares /= shares.sum(axis=0) + 1e-300
    is_dominated = np.zeros(len(indices), bool)
    for column in context.cluster_columns:
        codes = factorize_column(sample.block.batch, column)[1]
        is_dominated |= [np.bincount(codes, values).max() > 0.5 for values in shares.T] or False
    if not context.result.is_sample_complete:  # a few sampled rows cannot show their clusters
        is_dominated &= np.square(shares).sum(axis=0) < 0.1
    if is_dominated.any():
        text = _(
            "One cluster holds most of the variation in {names}, so the clustered standard error "
            "may be far too small.",
            code="dominant_cluster",
            names=format_list(design.names[index] for index in compress(indices, is_dominated)),
        )
        advice = _(
            "More such clusters are needed, or a placebo test on the others.",
            code="add_varying_clusters",
        )
        yield build_finding("few_clusters", "caution", text, Remedy(advice))


def check_two_way_variances(context: AssessmentContext) -> Iterator[Finding]:
    """Yield a `two_way_variance` finding for variances that are negative, and one for tiny ones.

    A two-way variance is a difference of estimates, so by chance it can be near zero or below.
    """
    result, design = context.result, context.design
    columns, covariance = context.cluster_columns, context.covariance
    if len(columns) < 2 or covariance is None:
        return
    if not (context.reference and (fit := context.reference.fit)):
        return
    first_index = 1 if design.absorbed else 0  # the effects hold the intercept
    texts = []
    negative_indices = covariance.find_negative_variances(design)
    if negative_indices := [index for index in negative_indices if index >= first_index]:
        texts.append(describe_negative_variances(design, negative_indices))
    classical = ClassicalCovariance().estimate_covariance(result.scan, result.solution, fit)
    min_errors = _MIN_ERROR_RATIO * classical.compute_standard_errors(design)
    is_small = covariance.compute_standard_errors(design) < min_errors
    is_small[list(covariance.inestimable_indices)] = False
    if small_indices := [
        index for index in np.flatnonzero(is_small).tolist() if index >= first_index
    ]:
        text = _(
            "The two-way clustered error of {names} is under a third of the classical one, so "
            "the p-value may be far too small.",
            code="small_two_way_error",
            names=format_coefficient_names(design, small_indices),
        )
        texts.append(text)
    advice = _(
        "Cluster by {first} and then by {second}, and take the larger standard error.",
        code="cluster_one_way",
        first=columns[0],
        second=columns[1],
    )
    for text in texts:
        yield build_finding("two_way_variance", "caution", text, Remedy(advice))
