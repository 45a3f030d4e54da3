"""Files that are taken for logs and are no tables, each named with the way to get one."""

import codecs
import re

from ctrlab.errors import DataError

_CONVERT = "Save it as delimited text or Parquet."
_BY_BEGINNING = {
    rb"version https://git-lfs": "a Git LFS pointer, not the log itself. Fetch the log with `git lfs pull`.",
    rb"/annex/objects/": "a git-annex pointer, not the log itself. Fetch the log with `git annex get`.",
    rb"(?i:\s*<(!doctype html|html))": "a web page, not the log itself. Download the log again, from a direct link.",
    rb"\x93NUMPY": f"a NumPy array. {_CONVERT}",
    rb"PK\x03\x04.{26}[^\0]{1,200}\.npy": f"an archive of NumPy arrays. {_CONVERT}",
    rb"PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|xl/|mimetype)": "a spreadsheet. Save it as CSV.",
    rb"PK\x03\x04": "a zip archive. Unpack it, or end its name with .zip.",
    rb".{257}ustar *\0": "a tar archive. Unpack it, and name the log.",
    rb"ARROW1\0\0": f"an Arrow or Feather file. {_CONVERT}",
    rb"ORC.{0,40}\0": f"an ORC file. {_CONVERT}",
    rb"Obj\x01.{1,4}avro": f"an Avro file. {_CONVERT}",
    rb"\x89HDF": f"an HDF5 file. {_CONVERT}",
    rb"\x80[\x02-\x05]": f"a Python pickle. {_CONVERT}",
    rb"SQLite format 3\0": f"an SQLite database. {_CONVERT}",
    rb".{3}\0{5}.{4}\n": f"in TFRecord format. {_CONVERT}",  # a length, its checksum, and an Example
    rb"[-+]?[01](\.0)? +(\d+:){1,2}\S+(\s|$)": (
        "in libsvm or libffm format (index:value pairs), not a table: its tokens are already encoded. "
        "Use the log that it was made from."
    ),
    rb'[ \t]*(\{"|\[\{)': f"JSON, not a table. {_CONVERT}",
}
_VW_START = rb"(([-+]?[\d.]+ +){1,3}[^\s|]*)?\|"  # a label, a weight, a base and a tag
_VW_FEATURES = rb"([^\s|]+ +[^\s|]| +[^\s|]+ +[^\s|][^|]*$)"  # with a namespace, or without
_BY_LINE = {
    _VW_START + _VW_FEATURES: "Vowpal Wabbit's format (label |namespace features)",
    rb"([\d.]+\s+)?(\w+:\S+ +){2}\w+:\S": "a format of slots (slot:value pairs)",
    rb"\w+(::[^:\t]+){2,}$": "MovieLens's format (fields joined by ::)",
}
JUDGED_BYTES = 4096


def refuse_by_beginning(path: object, first_line: bytes, following: bytes) -> None:
    """A binary format's mark may lie past a byte that ends a line."""
    beginning = first_line[:JUDGED_BYTES] + following[:JUDGED_BYTES]
    for pattern, what in _BY_BEGINNING.items():
        if re.match(pattern, beginning, re.DOTALL):
            raise DataError(f"{path} is {what}")
    has_many_nuls = first_line.count(b"\0") > max(len(first_line) // 8, 2)
    if first_line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or has_many_nuls:
        raise DataError(f"{path} is not UTF-8 text (it may be UTF-16, or binary). Save it as UTF-8 text or Parquet.")
    if b"\r" in first_line.rstrip(b"\r\n") and not first_line.endswith(b"\n"):
        raise DataError(f"{path} ends its lines with carriage returns alone. Save it with LF or CRLF line ends.")


def refuse_by_lines(path: object, lines: list[bytes]) -> None:
    """A table's cells may look like these, so this is not for a file whose columns the user has named."""
    for pattern, what in _BY_LINE.items():
        matches = [bool(re.match(pattern, line[:JUDGED_BYTES])) for line in lines]
        if matches[0] and 2 * sum(matches) > len(matches):
            raise DataError(f"{path} is in {what}, not a table. {_CONVERT}")
