"""The reader of a text file whose variables lie in rows. The whole file is held in memory."""

from collections.abc import Iterator, Sequence

from slopewise.errors import DataError
from slopewise.i18n import _
from slopewise.io.csv.dialect import Record, infer_field_count
from slopewise.io.csv.stream import TextStream
from slopewise.io.csv.text_sample import read_all_records
from slopewise.io.readers.array_conversion import wrap_polars_frame
from slopewise.io.readers.paths import InputFile
from slopewise.io.readers.records import RecordSource
from slopewise.io.readers.source import Projection, RawBatch
from slopewise.text import format_count, join_clauses


class TransposedTextSource(RecordSource):
    """A text file read with `--transpose`. A row's number is that of its column in the file."""

    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        stream = TextStream(file)
        dialect, file_records = read_all_records(stream, file)
        self.separator = dialect.separator
        self._encoding = stream.encoding
        variables = self._align_variables(self._select_variables(file_records))
        grid = [list(cells) for cells in zip(*variables, strict=True)]

        def build_records(row_indices: range) -> list[Record]:
            return [Record(index + 1, grid[index]) for index in row_indices]

        layout, rows = self._locate_rows(
            range(len(grid)), build_records, lambda index, start: any(grid[index][start:])
        )
        records = [record for record in build_records(rows) if any(record.cells)]
        self._build_columns(layout, [any(cells[rows.start :]) for cells in variables])
        frame, row_numbers, _short_rows = self._build_frame(records)
        self._data_frame, self._row_numbers = self._drop_repeated_headers(frame, row_numbers)
        self.row_count = self.progress_total = self._data_frame.height
        encoding = (stream.encoding or "utf-8").removesuffix("-sig").upper()
        self.read_description = join_clauses(
            [_("{encoding} text", encoding=encoding), str(dialect), layout.description]
        )

    def iter_raw_batches(self, projection: Projection) -> Iterator[RawBatch]:
        batch = wrap_polars_frame(self._data_frame, self._row_numbers, self.progress_total)
        yield batch._replace(is_last=True)

    def get_encoding(self) -> str | None:
        return self._encoding

    def _align_variables(self, records: Sequence[Record]) -> list[list[str]]:
        """Return the cells of `records` in lists of one length. The first may lack its name.

        Raise `DataError` for any other length, since the cells would then match the wrong rows.
        """
        field_count = infer_field_count([record.cells for record in records[::-1]])
        variables: list[list[str]] = []
        for line_number, cells in records:
            if not variables and len(cells) == field_count - 1:
                cells = ["", *cells]
            if len(cells) < field_count or any(cells[field_count:]):
                raise DataError(
                    "Line {line_number:,} of {name} has {fields} where {expected_count:,} are "
                    "expected, so it cannot be transposed. Correct or remove the line.",
                    code="field_count_mismatch",
                    line_number=line_number,
                    name=self.name,
                    fields=format_count(len(cells), "field"),
                    expected_count=field_count,
                )
            variables.append(cells[:field_count])
        return variables
