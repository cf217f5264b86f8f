"""File signatures of the formats that cannot be read, so that the error can name the format."""

import re

from slopewise.i18n import N_
from slopewise.io.readers.source import build_unsupported_format_error

OPTIONAL_BOM_PATTERN = rb"(?:\xef\xbb\xbf)?"

_UNSUPPORTED_FORMATS_BY_SIGNATURE = {
    rb"MATLAB \d": N_("a MATLAB file"),
    rb"SQLite format 3|(?s:.{8})DUCK": N_("a compressed database"),
    rb"(?s:.{4})Standard (Jet|ACE) DB": N_("an Access database"),
    rb"\x89HDF": N_("an HDF5 file"),
    rb"CDF[\x01\x02\x05]": N_("a NetCDF file"),
    rb"FEA1": N_("a Feather file of version 1"),
    rb"\xff\xff\xff\xff": N_("an Arrow stream"),
    rb"ORC[\0-\x1f]": N_("an ORC file"),
    rb"Obj\x01": N_("an Avro file"),
    rb"\x80[\x02-\x05]": N_("a Python pickle"),
    rb"RD[XAB][23]\n|[XB]\n\0\0\0": N_("an R data file"),
    rb"7z\xbc\xaf|Rar!\x1a": N_("an archive"),
    rb"%PDF": N_("a PDF document"),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": N_("a picture"),
    rb"PK\x03\x04(?s:.{26})[^\0]{1,200}?\.npy": N_("a NumPy archive of several arrays"),
    OPTIONAL_BOM_PATTERN + rb"\s*(?i:<(\?xml|!doctype|html|table))": N_("HTML or XML"),
}


def validate_text_content(prefix: bytes, name: str) -> None:
    """Raise `DataError` unless `prefix`, the first decompressed bytes of a file, is text."""
    reject_unsupported_format(prefix, name)
    if not re.search(rb"[\x01-\x08]", prefix[:400]):
        return
    # UTF-16 contains control bytes too. It is recognized by its BOM or its line endings.
    has_utf16_bom = prefix.startswith((b"\xff\xfe", b"\xfe\xff"))
    if not (has_utf16_bom or re.search(rb"[ -~\r]\0\n\0", prefix[:4000])):
        raise build_unsupported_format_error(name, N_("a binary file"))


def reject_unsupported_format(prefix: bytes, name: str) -> None:
    """Raise `DataError`, naming the format, if `prefix` has an unsupported format's signature."""
    for signature, description in _UNSUPPORTED_FORMATS_BY_SIGNATURE.items():
        if re.match(signature, prefix):
            raise build_unsupported_format_error(name, description)
