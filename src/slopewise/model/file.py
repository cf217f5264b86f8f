"""The model file: versioned JSON that holds no rows and no code. See docs/model-file.md.

msgspec and the modules that use it are imported lazily, so only saving and loading pay for them.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
lazy import json

lazy import msgspec

from slopewise.errors import DataError
from slopewise.i18n import N_, _
from slopewise.io.output_files import PathLike, open_atomic_writer
from slopewise.model.linear_model import LinearModel
from slopewise.text import describe_os_error
from slopewise.thresholds import get_thresholds
lazy from slopewise.model.deserialization import restore_model
lazy from slopewise.model.document import FORMAT_NAME, FORMAT_VERSION, GROUPED_FORMAT_NAME
lazy from slopewise.model.document_errors import InvalidFieldError
lazy from slopewise.model.grouped.grouped_model import GroupedModel
lazy from slopewise.model.grouped.serialization import build_grouped_document, restore_grouped_model
lazy from slopewise.model.serialization import build_document


def serialize_model(model: LinearModel | GroupedModel) -> dict[str, Any]:
    """Return the document of `model`: what `json.load` gives for its model file."""
    if isinstance(model, LinearModel):
        return build_document(model)
    return build_grouped_document(model)


def deserialize_model(document: Any, path: PathLike = "<document>") -> LinearModel | GroupedModel:
    """Return the model that `document` describes. `path` names its source in error messages.

    Raises `DataError` if `document` is invalid, or has a newer format version.
    """
    format_name = document.get("format") if isinstance(document, dict) else None
    if format_name not in (FORMAT_NAME, GROUPED_FORMAT_NAME):
        raise DataError(
            "{path!r} is not a slopewise model file. Write one with the --save option of fit.",
            code="not_a_model_file",
            path=str(path),
        )
    version = document.get("version")
    if type(version) is int and version > FORMAT_VERSION:
        raise DataError(
            "{path!r} has format version {version}, and this slopewise reads up to {max_version}. "
            "Upgrade slopewise to open it.",
            code="unsupported_model_version",
            path=str(path),
            version=version,
            max_version=FORMAT_VERSION,
        )
    try:
        return (restore_model if format_name == FORMAT_NAME else restore_grouped_model)(document)
    except InvalidFieldError as error:
        problem = error.args[0]
        message = _("Invalid model file {path!r}: {problem}", path=str(path), problem=problem)
        raise DataError(message, code="invalid_model_file", **problem.details) from None


def save_model(
    model: LinearModel | GroupedModel, path: PathLike, inputs: Iterable[Path] = ()
) -> None:
    """Write `model` to `path` atomically, refusing to overwrite any of the `inputs`."""
    lines = [
        f' "{key}": {json.dumps(value, ensure_ascii=False, allow_nan=False)}'
        for key, value in serialize_model(model).items()
    ]
    # A lone surrogate, which UTF-8 cannot encode, becomes a JSON escape.
    content = ("{\n" + ",\n".join(lines) + "\n}\n").encode(errors="backslashreplace")
    if len(content) > get_thresholds().max_model_file_bytes:
        template = N_("The model would be over 256 MB, too large to open. Absorb fewer levels.")
        if not isinstance(model, LinearModel):
            template = N_(
                "The models would be over 256 MB, too large to open. Fit fewer at a time, and "
                "save each part."
            )
        raise DataError(template, code="model_too_large")
    with open_atomic_writer(path, inputs, "JSON") as file:
        file.write(content)


def load_model(path: PathLike) -> LinearModel | GroupedModel:
    """Read the model file at `path`. Raises `DataError` if it is unreadable or invalid."""
    content = _read_model_file(path)
    try:
        document = _decode_json(content)
    except ValueError, RecursionError:
        raise DataError(
            "{path!r} is not a model file, or is truncated: it is not valid JSON. "
            "Write one with the --save option of fit.",
            code="model_file_not_json",
            path=str(path),
        ) from None
    del content  # lowers the peak memory for a large file
    return deserialize_model(document, path)


def _read_model_file(path: PathLike) -> bytes:
    """Return the content of `path`, unless it is unreadable or exceeds the size limit."""
    expanded_path = Path(path).expanduser()
    try:
        if expanded_path.stat().st_size <= get_thresholds().max_model_file_bytes:
            return expanded_path.read_bytes()
    except OSError as error:
        raise DataError(
            "Cannot read the model {path!r}: {reason}. Write one with the --save option of fit.",
            code="unreadable_model_file",
            path=str(path),
            reason=describe_os_error(error),
        ) from None
    raise DataError(
        "{path!r} is over 256 MB, too large to be a model file. "
        "Write one with the --save option of fit.",
        code="model_file_too_large",
        path=str(path),
    )


def _decode_json(content: bytes) -> Any:
    """Decode `content` with msgspec, falling back to the slower but more lenient `json` module.

    Only `json` accepts a byte order mark, UTF-16, lone surrogates and NaN.
    """
    try:
        return msgspec.json.decode(content)
    except msgspec.DecodeError, UnicodeError:
        return json.loads(content)
