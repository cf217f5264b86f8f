"""The reader of LIBSVM and SVMlight files."""

lazy from sklearn import datasets

from slopewise.errors import DataError
from slopewise.io.array_table import ArrayTable
from slopewise.io.readers.paths import InputFile
from slopewise.io.readers.source import validate_name_count
from slopewise.io.table import Table

_MAX_FEATURES = 5_000_000


def read_libsvm(file: InputFile) -> Table:
    """Load `file` as a sparse table. Features are named by their indices: 3:0.5 is in x3."""
    try:
        load_svmlight_file = datasets.load_svmlight_file  # Triggers the lazy import.
    except ImportError:
        raise DataError(
            "{name} is a LIBSVM file. To read it: pip install scikit-learn",
            code="missing_dependency",
            name=file.name,
        ) from None
    try:
        with file.path.open("rb") as stream:
            matrix, target = load_svmlight_file(stream, zero_based=True)
    except (ValueError, OverflowError) as error:
        raise DataError(
            "Cannot read {name} as LIBSVM: {error}. Correct the line.",
            code="invalid_libsvm",
            name=file.name,
            error=error,
        ) from None
    # The format omits zeros, so a file of rows to predict may lack some of the model's features.
    model_names = file.known_schema.columns if file.known_schema else ()
    model_indices = [int(name[1:]) for name in model_names if name[1:].isdecimal()]
    column_count = max(matrix.shape[1], max(model_indices, default=0) + 1)
    if column_count > _MAX_FEATURES:
        raise DataError(
            "{name} has a feature index above the limit of {max_features:,}. Renumber the "
            "features from 1.",
            code="too_many_columns",
            name=file.name,
            max_features=_MAX_FEATURES,
        )
    first_index = 0 if 0 in model_indices or (matrix.indices == 0).any() else 1
    matrix.resize(matrix.shape[0], column_count)
    names = file.read_options.names
    validate_name_count(names, column_count - first_index + 1, file.name)
    if names:
        *feature_names, target_name = names
    else:
        feature_names = [f"x{index}" for index in range(first_index, column_count)]
        target_name = "y"
    table = ArrayTable(matrix[:, first_index:], {target_name: target}, feature_names)
    table.name = file.name
    table.paths = (file.path,)
    table.read_description = file.format
    table.has_header = True
    return table
