"""The models of several targets as one `GroupedModel`, which holds no rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from slopewise.errors import DataError
from slopewise.model.covariance import CovarianceEstimate, NoCovariance
from slopewise.model.grouped.grouped_model import GroupedModel, build_template
from slopewise.model.grouped.keys import GroupKeys
from slopewise.model.grouped.stack import CovarianceStack, ModelStack
from slopewise.model.linear_model import LinearModel
from slopewise.pipeline.result import FitResult
from slopewise.pipeline.targets import JointSolution, TargetFits

MAX_COVARIANCE_CELLS = 2**28
"""The most values that the covariances of all targets' models may have: 2 GB."""


def iter_separate_results(fits: TargetFits) -> Iterator[tuple[int, FitResult | DataError]]:
    """Yield the index and the result of each target that needs a model of its own.

    A target with too few rows gives that error instead. The first target of the joint solution is
    included, since its model shows what those that are stacked have in common.
    """
    is_stackable = fits.joint and fits.joint.shared.options.requested_covariance is None
    stacked = set(fits.joint.indices[1:]) if fits.joint and is_stackable else set()
    for index in range(len(fits.names)):
        if index in stacked:
            continue
        try:
            result = fits.build_result(index)
        except DataError as error:
            if error.code != "too_few_rows":
                raise
            yield index, error
        else:
            _validate_covariance_size(result.model, len(fits.names))
            yield index, result


def _validate_covariance_size(model: LinearModel, target_count: int) -> None:
    covariance = model.covariance_estimate
    if isinstance(covariance, CovarianceEstimate):
        max_count = MAX_COVARIANCE_CELLS // covariance.root.size
        if target_count > max_count:
            raise DataError(
                "With {term_count:,} terms, at most {max_count:,} targets can keep their standard "
                "errors; got {target_count:,}. Fit fewer targets at a time.",
                code="too_many_targets",
                term_count=len(model.design.terms),
                max_count=max_count,
                target_count=target_count,
            )


def build_grouped_model(
    fits: TargetFits,
    models: Mapping[int, LinearModel],
    errors: Mapping[int, str],
    widest: FitResult,
) -> GroupedModel:
    """Combine the `models` of `iter_separate_results` with the others of the joint solution.

    `widest` is the result among them whose scan had the most terms.
    """
    joint, models, stack = fits.joint, dict(models), None
    design, reference = widest.scan.dataset.design, widest.model
    remaining = sorted(set(range(len(fits.names))) - models.keys() - errors.keys())
    if joint and remaining:
        first = models[joint.indices[0]]
        inputs = first.design.inputs.keys()
        if all(model.design.inputs.keys() <= inputs for model in models.values()):
            reference, design = models.pop(joint.indices[0]), first.design
            stack = _stack_joint_models(joint, first)
        else:
            models |= {index: fits.build_result(index).model for index in remaining}
    if stack is None:  # A prediction reads only the columns that some model has kept.
        used_terms = {term for model in models.values() for term in model.design.terms}
        if all(set(model.design.terms) <= set(design.terms) for model in models.values()):
            design = design.select_terms(np.flatnonzero([t in used_terms for t in design.terms]))

    layouts = reference.layouts
    if not (fits.table.has_header or fits.table.is_matrix):  # Such a file may hold every target.
        layouts = tuple(dict.fromkeys((*layouts, tuple(fits.table.column_names))))
        models = {index: replace(model, layouts=layouts) for index, model in models.items()}
    schema = fits.table.get_schema([*design.schema.columns, *fits.names])
    template = build_template(
        replace(design, schema=schema),
        reference.loss,
        layouts,
        reference.statistics.row_count,
        reference.ranges if stack else None,
    )
    row_counts = np.full(len(fits.names), reference.statistics.row_count)
    row_counts[list(errors)] = 0
    for index, model in models.items():
        row_counts[index] = model.statistics.row_count
    return GroupedModel(
        keys=GroupKeys.from_targets(fits.names),
        template=template,
        row_counts=row_counts,
        stack=stack,
        models=models,
        errors=errors,
        is_by_target=True,
    )


def _stack_joint_models(joint: JointSolution, first: LinearModel) -> ModelStack:
    """Return the models of `joint` as arrays. They have the design and the rows of the `first`."""
    shared, indices, optima, sums = joint
    count, statistics = len(indices), first.statistics

    def repeat(value: object) -> np.ndarray:
        return np.broadcast_to(np.asarray(value), (count, *np.shape(np.asarray(value))))

    covariance: CovarianceStack | NoCovariance
    if isinstance(estimate := first.covariance_estimate, NoCovariance):
        covariance = estimate
    else:
        whitening = shared.build_whitening()
        assert whitening is not None
        residual_sds = np.sqrt(optima.rss / estimate.degrees_of_freedom)
        roots = residual_sds[:, None, None] * whitening.root
        covariance = CovarianceStack(kind=estimate.kind, center=repeat(estimate.center), root=roots)
    bounds = np.reshape([first.ranges[name] for name in first.design.numeric_inputs], (-1, 2))
    slopes = optima.slopes[:, shared.retained]
    return ModelStack(
        key_indices=np.array(indices),
        parameters=np.column_stack([optima.intercepts, slopes]) + 0.0,  # -0.0 becomes 0.0.
        retained=np.ones(slopes.shape, bool),
        low=repeat(bounds[:, 0]),
        high=repeat(bounds[:, 1]),
        row_counts=repeat(statistics.row_count),
        parameter_counts=repeat(statistics.parameter_count),
        rss=optima.rss,
        tss=optima.tss,
        log_weight_sums=repeat(statistics.log_weight_sum),
        target_spans=sums.high - sums.low,
        covariance=covariance,
    )
