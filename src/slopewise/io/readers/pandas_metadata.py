"""The metadata that pandas stores with a table in Parquet, Feather or Arrow."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from slopewise.io.schema import Column

_MONTHS_PER_PERIOD = {"Q": 3, "M": 1}


class PandasMetadata:
    """The index and column types in `document`, pandas' parsed JSON. A non-dict counts as empty."""

    def __init__(self, document: Any) -> None:
        document = document if isinstance(document, dict) else {}
        self._index_names = {
            name for name in document.get("index_columns", ()) if isinstance(name, str)
        }
        self._column_entries = {
            entry.get("field_name"): entry for entry in document.get("columns", ())
        }

    def annotate_columns(self, columns: Sequence[Column]) -> tuple[Column, ...]:
        """Mark index columns, and numeric categoricals, which Parquet stores as plain numbers."""
        annotated_columns = []
        for column in columns:
            entry = self._column_entries.get(column.name, {})
            if entry.get("pandas_type") == "categorical" and column.kind != "text":
                column = column._replace(kind="text", form="numbered", is_declared=True)
            if column.name in self._index_names:
                column = column._replace(is_index=True)
            annotated_columns.append(column)
        return tuple(annotated_columns)

    def convert_periods(self, query: pl.LazyFrame) -> pl.LazyFrame:
        """Convert period columns, stored as ordinals since 1970, to year numbers or to dates."""
        for index, name in enumerate(query.collect_schema()):
            dtype = str(self._column_entries.get(name, {}).get("numpy_type"))  # as "period[Q-DEC]"
            base_type, _, parameter = dtype.partition("[")
            if base_type != "period":
                continue
            frequency = parameter.rstrip("]").partition("-")[0]
            ordinal = pl.nth(index).ext.storage()
            if frequency in _MONTHS_PER_PERIOD:
                months = ordinal * _MONTHS_PER_PERIOD[frequency]
                converted = pl.date(1970 + months // 12, months % 12 + 1, 1)
            elif frequency == "D":
                converted = ordinal.cast(pl.Date)
            elif frequency in ("Y", "A"):
                converted = ordinal + 1970
            else:
                converted = ordinal
            query = query.with_columns(converted.alias(name))
        return query
