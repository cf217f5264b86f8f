"""The decomposition of each prediction into the contributions of the formula's terms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from slopewise.formula.design import Design
from slopewise.formula.term_groups import group_term_indices
from slopewise.formula.terms import Term
from slopewise.formula.terms.expressions import format_expression
from slopewise.formula.terms.power import Power
from slopewise.io.batch import Batch
from slopewise.linalg.arrays import FloatArray, as_dense
from slopewise.model.linear_model import LinearModel
from slopewise.model.predict import BatchPrediction


def compute_term_contributions(
    model: LinearModel, predictions: Iterator[BatchPrediction]
) -> dict[str, FloatArray]:
    """Return the columns of `Model.predict_terms`, with NaN in a row that has no prediction."""
    design = model.design
    raw_design = replace(design, terms=tuple(map(_remove_centering, design.terms)))
    groups = group_term_indices(design, range(len(design.terms)))
    names = ["intercept", *groups]
    if design.offset is not None:
        names.append(f"offset({format_expression(design.offset, omit_parentheses=True)})")
    names += model.effects

    chunks = [np.zeros((len(names), 0))]
    for prediction in predictions:
        batch = prediction.inputs.to_host()
        contributions = np.empty((len(names), len(batch)))
        with np.errstate(all="ignore"):
            columns = _iter_contributions(model, raw_design, list(groups.values()), batch)
            for output, values in zip(contributions, columns, strict=True):
                output[:] = values
        contributions[:, np.isnan(as_dense(prediction.prediction))] = np.nan
        chunks.append(contributions)

    columns_by_name: dict[str, FloatArray] = {}
    for name, column in zip(names, np.concatenate(chunks, axis=1), strict=True):
        while name in columns_by_name:
            name += "_"
        columns_by_name[name] = column
    return columns_by_name


def _remove_centering(term: Term) -> Term:
    """Return `term` in raw powers, to which the model's `coefficients` apply."""
    if isinstance(term, str):
        return term
    return tuple(f._replace(center=0.0) if isinstance(f, Power) else f for f in term)


def _iter_contributions(
    model: LinearModel, raw_design: Design, groups: list[list[int]], batch: Batch
) -> Iterator[FloatArray | float]:
    """Yield the intercept, the sum of each of `groups` of terms, the offset and each effect."""
    yield float(model.coefficients[0])
    for indices in groups:
        slopes = model.coefficients[np.add(indices, 1)]
        term = raw_design.terms[indices[0]]
        if len(indices) == 1 and term in raw_design.column_term_indices:
            yield slopes[0] * as_dense(batch.numbers[str(term)])
            continue
        design = raw_design.select_terms(np.array(indices))
        chunks = design.split_batch(batch, can_use_codes=False)
        yield np.concatenate([design.build_matrix(chunk).matvec(slopes) for chunk in chunks])
    if raw_design.offset is not None:
        yield raw_design.compute_offset(batch)
    if model.effects:
        codes = model.compute_fixed_effects(batch)[1]
        for name, effects in model.effects.items():
            yield effects.values.take(codes[name])
