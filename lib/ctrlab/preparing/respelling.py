"""A log that spells its numbers, booleans or times otherwise than its vocabulary, as `true` for `True` or 7 for `007`.

Parsed tokens do not say whether they were numbers or text. So only many of them in one column are taken as evidence.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ctrlab.logs.tokens import Ids, Words
from ctrlab.preparing.parts import ParsedPart
from ctrlab.store.token_files import arrow_integers, read_tokens
from ctrlab.store.vocab import UNKNOWN, Column

_LEAST_SHARE = 0.05  # of the fields that hold a token
_SAMPLED = 1000
_LIKE_A_VERSION = r"^\d+\.\d*[1-9]0+$"


class Respelling(NamedTuple):
    ids: list[Ids]  # for each part, as they would be in the vocabulary's spelling
    example: tuple[str, str]  # the log's spelling, and the vocabulary's


def find_respelling(column: int, parts: list[ParsedPart], known: Column) -> Respelling | None:
    """Each part has saved its tokens' ids."""
    from ctrlab.store.serving.spellings import Spellings, usual_spellings

    ids = [parsed.load(f"ids-{column}") for parsed in parts]
    contents = [read_tokens(parsed.token_file(column)) for parsed in parts]
    enough = max(_LEAST_SHARE * sum(counts[1:].sum() for _, counts in contents), 1)
    candidates = [_unknown_values(tokens, its_ids) for its_ids, (tokens, _) in zip(ids, contents, strict=True)]
    if sum(counts[places].sum() for places, (_, counts) in zip(candidates, contents, strict=True)) < enough:
        return None

    spellings = Spellings(known)
    found = 0
    example = ("", "")
    for its_ids, places, (tokens, counts) in zip(ids, candidates, contents, strict=True):
        its_ids[places] = known.encode(spellings.of_usual(usual_spellings(tokens.take(arrow_integers(places)))))
        respelt = places[its_ids[places] != UNKNOWN]
        found += counts[respelt].sum()
        if len(respelt):
            example = min(zip(tokens.take(respelt).to_pylist(), known.decode(its_ids[respelt]), strict=True))
    return Respelling(ids, example) if found >= enough else None


def _unknown_values(tokens: pa.Array, ids: Ids) -> Words:
    """The places of the unknown tokens that may be such values. A sample spares a column of hashes the search."""
    import pyarrow.compute as pc

    from ctrlab.store.serving.spellings import may_be_values

    unknown = np.flatnonzero(ids == UNKNOWN)
    if len(unknown) > _SAMPLED:
        sample = np.ascontiguousarray(unknown[:: len(unknown) // _SAMPLED])
        if may_be_values(tokens.take(arrow_integers(sample))).true_count < len(sample) / 2:
            return unknown[:0]
    texts = tokens.take(arrow_integers(unknown))
    are_values = may_be_values(texts)
    may_be_versions = pc.match_substring_regex(texts, _LIKE_A_VERSION)
    if may_be_versions.true_count and not _have_one_scale(tokens):
        are_values = pc.and_not(are_values, may_be_versions)
    return unknown[np.array(are_values, bool)]


def _have_one_scale(tokens: pa.Array) -> bool:
    """2.10 is a padded 2.1 beside 2.90, and a version beside 2.9."""
    import pyarrow.compute as pc

    (decimals,) = pc.extract_regex(tokens, r"^-?\d+\.(?P<decimals>\d+)$").flatten()
    return bool(pc.count_distinct(pc.binary_length(decimals)).as_py() == 1)
