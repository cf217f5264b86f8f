"""Public data files, exactly as they were published."""

import json

import numpy as np
import pytest
from support import add_intercept_column, require_public_dataset

from slopewise.io.opening import open_table


@pytest.mark.slow
def test_public_files_give_reference_fits_without_options():
    expected_by_file = json.loads(require_public_dataset("wild/expected.json").read_bytes())
    for file_name, expected in expected_by_file.items():
        table = open_table(require_public_dataset(f"wild/{file_name}"))
        names = [
            table.find_column(name).name for name in [*expected["features"], expected["target"]]
        ]
        batches = table.iter_batches(dict.fromkeys(names, "number"))
        rows = np.vstack([batch.select_matrix(names).to_dense() for batch in batches])
        complete_rows = rows[~np.isnan(rows).any(axis=1)]
        assert len(rows) == expected["rows_total"], file_name
        assert len(complete_rows) == expected["rows_used"], file_name

        design_matrix = add_intercept_column(complete_rows[:, :-1])
        coefficients = np.linalg.lstsq(design_matrix, complete_rows[:, -1])[0]
        expected_coefficients = [expected["intercept"], *expected["coefficients"].values()]
        assert coefficients == pytest.approx(expected_coefficients, rel=1e-6), file_name
