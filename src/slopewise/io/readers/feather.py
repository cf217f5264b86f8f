"""The reader of Feather and Arrow IPC files."""

from contextlib import suppress

import polars as pl
lazy from pyarrow import ipc

from slopewise.io.readers.frames import apply_arrow_levels
from slopewise.io.readers.lazy_frame import LazySource, wrap_polars_errors
from slopewise.io.readers.paths import InputFile


def read_feather(file: InputFile) -> LazySource:
    """Return a source that scans `file`, with its pandas metadata if pyarrow is installed."""
    pandas_metadata = reader = None
    query = pl.scan_ipc(file.path, glob=False, hive_partitioning=False)
    # Only pyarrow exposes the name of an index and the order of categories. Its errors have no
    # common base class, and polars reports a corrupt file when it reads the rows.
    with wrap_polars_errors(file.name), file.path.open("rb") as stream:
        with suppress(Exception):
            reader = ipc.open_file(stream)
            pandas_metadata = reader.schema.pandas_metadata
        source = LazySource(query, file, pandas_metadata)
        if reader is not None and any(column.is_declared for column in source.columns):
            with suppress(Exception):
                first_batch = reader.get_batch(0)
                first_batch.validate(full=True)  # pyarrow would follow corrupt offsets.
                source.columns = apply_arrow_levels(source.columns, first_batch)
    return source
