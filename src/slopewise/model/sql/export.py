"""The choice of a model's SQL form, and the models that have none."""

from itertools import chain

from slopewise.errors import DataError
from slopewise.model.linear_model import LinearModel
from slopewise.model.sql.bare import BareSqlBuilder
from slopewise.model.sql.strict import StrictSqlBuilder
from slopewise.text import quote_text


def format_model_sql(model: LinearModel, unseen_policy: str, *, is_strict: bool = True) -> str:
    """Return a SQL expression for the prediction of `model` from one row's columns.

    `unseen_policy` is "error", "blank" or "average", as for `predict`. Raises `DataError` if SQL
    cannot express the model.
    """
    _validate_distinct_names(model)
    _validate_no_clock_times(model)
    if is_strict:
        return StrictSqlBuilder(model, unseen_policy).format_prediction()
    return BareSqlBuilder(model, unseen_policy == "average").format_prediction()


def _validate_distinct_names(model: LinearModel) -> None:
    """Raise `DataError` if an input's name differs from another column's only in ASCII case."""
    design = model.design
    input_names = {_fold_ascii_case(name): name for name in design.required_columns}
    for other_name in chain(design.required_columns, design.schema.columns, *model.layouts):
        name = input_names.get(_fold_ascii_case(other_name), other_name)
        if name != other_name:
            raise DataError(
                "DuckDB and SQLite cannot tell {name} from {other_name}, because they ignore the "
                "case of names. Rename one, and fit again.",
                code="ambiguous_sql_name",
                name=quote_text(name),
                other_name=quote_text(other_name),
            )


def _fold_ascii_case(name: str) -> bytes:
    return name.encode(errors="surrogatepass").lower()


def _validate_no_clock_times(model: LinearModel) -> None:
    """Raise `DataError` if an input holds clock times, which the databases store differently."""
    for name, column in model.build_input_schema(model.design.required_columns).columns.items():
        if column.form == "clock":
            raise DataError(
                "{name} holds clock times, which the SQL cannot read. Convert them to numbers, "
                "such as hours, and fit again.",
                code="clock_time_in_sql",
                name=quote_text(name),
            )
