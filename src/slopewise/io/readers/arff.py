"""The reader of Weka ARFF files."""

import csv

import numpy as np
from scipy.io import arff

from slopewise.errors import DataError
from slopewise.io.readers.frames import FrameSource, apply_declared_levels
from slopewise.io.readers.paths import InputFile
from slopewise.io.readers.source import Source


def read_arff(file: InputFile) -> Source:
    """Load `file` into memory. Its nominal attributes become declared categorical columns."""
    field_size_limit = csv.field_size_limit()
    try:
        with file.path.open(encoding=file.read_options.encoding or "utf-8-sig") as stream:
            records, metadata = arff.loadarff(stream)
    except (ValueError, OSError, IndexError, NotImplementedError, StopIteration) as error:
        raise DataError(
            "Cannot read {name} as ARFF ({reason}). Sparse rows, string attributes and "
            "non-ASCII levels are not supported: save it as CSV.",
            code="invalid_arff",
            name=file.name,
            reason=str(error)[:80],
        ) from None
    finally:
        csv.field_size_limit(field_size_limit)  # SciPy leaves this process-wide limit raised.
    names = metadata.names()
    nominal_levels = {name: metadata[name][1] for name in names if metadata[name][0] == "nominal"}
    arrays = [np.asarray(records[name], str if name in nominal_levels else None) for name in names]
    source = FrameSource(names, arrays, len(records))
    source.columns = tuple(
        apply_declared_levels(column, nominal_levels[name]) if name in nominal_levels else column
        for column, name in zip(source.columns, names, strict=True)
    )
    return source
