"""Which files a vocabulary has counted, so that extending it does not count the same rows twice in silence.

An exact copy of a counted file is known by its digest, and is not counted again. A file that has since grown, or been
packed or unpacked, is known only by how it begins. That does not prove which of its rows are old, so it is counted,
and the user is warned.
"""

from pathlib import Path
from typing import Any

from ctrlab.logs.files import LogPath
from ctrlab.logs.files.names import is_archive
from ctrlab.preparing import first_rows
from ctrlab.preparing.sources import Source
from ctrlab.preparing.tasks import each
from ctrlab.store.vocab import Vocab
from ctrlab.util.files import digest

_SMALL_PARQUET = 1 << 28  # bytes, unpacked
_PARQUET_ENDS = 4  # files at each end of a log


def counted_digests(base: Vocab | None) -> set[str]:
    return set() if base is None else set(base.facts["counted"])


def beginnings(sources: list[Source], base: Vocab | None, threads: int) -> list[dict[str, Any]]:
    """How each file begins that `base` has counted, or that is counted now, for the manifest."""
    new = _new_sources(sources, base)
    unread = [source for source in new if source.beginning is None]
    digests = dict(zip([source.path for source in unread], each(_read_beginning, unread, threads), strict=True))
    found = [{"name": source.path.name, "digest": source.beginning or digests[source.path]} for source in new]
    return known_beginnings(base) + found


def _read_beginning(source: Source) -> str:
    return digest(first_rows.of_file(source.path, source.layout))


def _new_sources(sources: list[Source], base: Vocab | None) -> list[Source]:
    """Those that `base` has not counted. Of many small Parquet files, only the first and the last few are kept.

    Their first rows cost nearly as much as all their rows. A log that is written anew begins as it did, and one that
    grows does so at its end.
    """
    counted = counted_digests(base)
    new = [source for source in sources if source.content_digest not in counted]
    small = [source.path for source in new if 0 < sum(source.group_bytes) < _SMALL_PARQUET]
    passed_over = set(small[_PARQUET_ENDS:-_PARQUET_ENDS])
    return [source for source in new if source.path not in passed_over]


def known_beginnings(base: Vocab | None) -> list[dict[str, Any]]:
    return [] if base is None else base.manifest.get("beginnings", [])


def counted_twice(sources: list[Source], base: Vocab) -> list[str]:
    """A message for each file whose rows `base` has probably counted already, in another file."""
    # A store of the first release does not say how its files begin, which leaves only their names to go by.
    old_sources = [] if "beginnings" in base.manifest else base.manifest["sources"]
    old_names = {_unpacked_name(Path(source["path"])) for source in old_sources}
    names = {known["digest"]: known["name"] for known in reversed(known_beginnings(base))}
    messages = []
    for source in _new_sources(sources, base):
        if name := _begins_like(source, names):
            sign = f"begins with the same rows as the {name}"
        elif _unpacked_name(source.path) in old_names:
            sign = "is named like a file"
        else:
            continue
        messages.append(
            f"{source.path.name} {sign} that the vocabulary has counted. Rows that are in both will be counted twice. "
            "To count each once, extend the vocabulary with a file of only the new rows."
        )
    return messages


def _unpacked_name(path: LogPath) -> str:
    return Path(path.name).stem if is_archive(path.name) else path.name


def _begins_like(source: Source, names: dict[str, str]) -> str | None:
    """The name of a counted file whose first rows are those of `source`. `names` has them by the digest of those."""
    rows = first_rows.of_file(source.path, source.layout)
    digests = (digest(rows[:count]) for count in range(len(rows), 0, -1))  # the counted file may have had fewer
    return next((names[found] for found in digests if found in names), None)
