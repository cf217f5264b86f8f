"""Invariants of reading, on seeded random tables with misleading names, labels and values."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import slopewise as sw

pytestmark = pytest.mark.filterwarnings("ignore::slopewise.errors.ExtrapolationWarning")

NAMES = ["rows", "No", "Index", "area", "Total", "case", "n", "ID (mm)", "sum"]
LABELS = ["Colgate Total", "Total", "Subtotal", "Average", "All", "Max", "Crest", "Sum 41", "3.10"]


def make_random_values(rng, row_count):
    """Return a column from a random distribution that may resemble thousands, totals or IDs."""
    return rng.choice(
        [
            rng.normal(size=row_count).round(3),
            rng.uniform(1, 999, row_count).round(3),
            rng.pareto(0.5, row_count).round(rng.integers(4)).clip(0, 1e9),
            np.where(rng.random(row_count) < 0.7, 0, rng.integers(5_000, size=row_count)),
            rng.choice([3.125, 15.625, 125, 250, 500], row_count),
            rng.integers(1, 9, row_count),
            rng.permutation(5 * row_count)[:row_count],
        ]
    )


def make_random_frame(seed, row_count=None):
    """Return a frame of one to three numeric features, perhaps a categorical one, and `y`."""
    rng = np.random.default_rng(seed)
    row_count = row_count or rng.choice([12, 30, 200])
    names = rng.choice(NAMES, rng.integers(1, 4), replace=False).tolist()
    frame = pd.DataFrame({name: make_random_values(rng, row_count) for name in names})
    y = frame.to_numpy() @ rng.uniform(1, 3, len(names)) + rng.normal(size=row_count)
    if seed % 2:
        frame = frame.astype({name: int for name in names if (frame[name] % 1 == 0).all()})
    if rng.random() < 0.6:
        labels = np.resize(rng.choice(LABELS, 3, replace=False), row_count)
        frame.insert(rng.integers(2), "kind", rng.permutation(labels))
    frame["y"] = y.round(3)
    return frame.sort_values(names[0]) if rng.random() < 0.5 else frame


def compute_estimates(source):
    """Fit `source`, and return its coefficients, intercept and row count by name."""
    fit = sw.fit(source)
    return fit.coefficients | {"(intercept)": fit.intercept, "(rows)": fit.rows_used}


def format_csv(frame, seed):
    """Format `frame` with the separator and decimal separator that `seed` selects."""
    separator, decimal = [(",", "."), ("\t", "."), (";", ","), ("\t", ",")][seed % 4]
    return frame.to_csv(sep=separator, decimal=decimal, index=False)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(150))
def test_csv_fit_matches_frame_fit(seed):
    frame = make_random_frame(seed)
    expected = approx(compute_estimates(frame), rel=1e-6, abs=1e-6)
    options = {"index": seed % 3 == 0, "float_format": "%.3f" if seed % 5 == 0 else None}
    for separator in ",\t":
        assert compute_estimates(io.StringIO(frame.to_csv(sep=separator, **options))) == expected


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_fit_is_invariant_to_row_order_and_partitioning(request, tmp_path, seed):
    frame = make_random_frame(seed, 400)
    rng = np.random.default_rng(seed)
    expected = approx(compute_estimates(frame), rel=1e-6, abs=1e-6)
    shuffled = frame.iloc[rng.permutation(400)]
    assert compute_estimates(shuffled) == expected
    assert compute_estimates(dd.from_pandas(frame, npartitions=3, sort=False)) == expected

    split_indices = np.sort(rng.choice(399, 3, replace=False) + 1)
    for file_index, row_indices in enumerate(np.split(np.arange(400), split_indices)):
        (tmp_path / f"{file_index}.csv").write_text(format_csv(frame.iloc[row_indices], seed))
    assert compute_estimates(tmp_path) == expected

    request.getfixturevalue("tiny_blocks")
    assert compute_estimates(tmp_path) == expected
    assert compute_estimates(io.StringIO(format_csv(frame, seed))) == expected
    assert compute_estimates(io.StringIO(format_csv(shuffled, seed))) == expected


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_saved_model_predicts_fitted_values_for_subsets_of_training_rows(tmp_path, seed):
    frame = make_random_frame(seed)
    rng = np.random.default_rng(seed)
    header, *lines = format_csv(frame, seed).splitlines(keepends=True)
    expected = sw.fit(frame).predict(frame)
    decimal = "," if seed % 4 > 1 else None  # It may be ambiguous in as few as 12 rows.
    sw.fit(io.StringIO(header + "".join(lines)), decimal=decimal, save=tmp_path / "m.json")
    model = sw.load(tmp_path / "m.json")
    for row_count in 1, 2, 3, 5, 12:
        row_indices = rng.choice(len(lines), row_count, replace=False)
        csv_text = header + "".join(lines[index] for index in row_indices)
        predictions = model.predict(io.StringIO(csv_text))
        assert predictions == approx(expected[row_indices], rel=1e-6, abs=1e-4)
