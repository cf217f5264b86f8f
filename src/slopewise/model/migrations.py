"""Migration of documents in older format versions to the current one."""

from typing import Any

from msgspec import Struct

from slopewise.model.document import DocumentHeader, InputEntry
from slopewise.model.document_errors import convert_entry

_VERSION_1_REASON_KEYS = {
    "a penalty biases the coefficients on purpose": "penalised",
    "it was fitted with Huber's loss": "huber",
    "there are no more rows than coefficients": "saturated",
    "the table is too wide for a covariance matrix": "wide",
    "descent stopped short of the optimum": "not_converged",
}


class _Version1Document(Struct):
    """The fields of a version 1 document that its migration reads."""

    inputs: list[InputEntry]
    uncertainty: dict[str, Any] | str


def migrate_document(document: dict[str, Any]) -> dict[str, Any]:
    """Return `document` in the current format version, without modifying it."""
    if convert_entry(document, DocumentHeader).version == 1:
        return _migrate_from_version_1(document)
    return document


def _migrate_from_version_1(document: dict[str, Any]) -> dict[str, Any]:
    """Add the schema, weights and relations that version 1 lacks, and replace reasons by keys.

    Each column gets the form "unknown", so the format of new rows is inferred from their values.
    """
    old_document = convert_entry(document, _Version1Document)
    schema: dict[str, Any] = {
        "columns": {entry.name: {"form": "unknown"} for entry in old_document.inputs},
        "missing": [],
        "separator": None,
        "encoding": None,
        "has_header": True,
    }
    migrated = document | {"weights": None, "relations": None, "schema": schema}
    if isinstance(reason := old_document.uncertainty, str):
        migrated["uncertainty"] = _VERSION_1_REASON_KEYS.get(reason, reason)
    return migrated
