"""The ids that a store would have if it were prepared another way, as a map from those that it has.

Most variants need no array for that. Ids fall by count, so `min_count` is a size from which on they count as unknown.

A choice concerns a vocabulary, and so every column that shares it. One of those that is ignored no longer adds to its
counts. Bins have no tokens, and stay as they are.
"""

from collections import defaultdict
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctrlab.analysis.renumbering import KEEP_EVERY_TOKEN, ColumnIds, Renumbering
from ctrlab.analysis.trial_rows import Rows
from ctrlab.analysis.variants import Variant, suggestion
from ctrlab.errors import UsageError
from ctrlab.logs.tokens import Ids, Words
from ctrlab.store.batch import EventBatch
from ctrlab.store.manifest import column_setting, damaged
from ctrlab.store.token_files import RARE, TokenFile, column_file, recorded_crc
from ctrlab.store.views import View
from ctrlab.store.vocab import RESERVED, UNKNOWN, bucket_ids
from ctrlab.util.native import get, kernel, prefetch, put

_IDS_AHEAD = 32


class Tokens:
    """A store's tokens, with the counts of its vocabulary, or else counted anew on the rows of `train`."""

    def __init__(self, train: Rows, counts_anew: bool) -> None:
        store = self._store = train.store
        description = store.description
        self._bins = description.sparse_names[len(description.sparse) :]
        self._vocabulary_of = {name: name for name in store.sparse_names}
        self._vocabulary_of |= {column.name: column.vocab for column in description.lists}
        self._users = defaultdict(list)  # the columns of each vocabulary
        for name, vocabulary in self._vocabulary_of.items():
            self._users[vocabulary].append(name)
        self._sizes = np.array(store.vocab.sizes, np.uint32)
        self._counts_anew = counts_anew
        self._recounted = self._count(train, list(filter(self._has_tokens, self._vocabulary_of))) if counts_anew else {}
        self._most_merged: dict[str, int] = {}

    def _has_tokens(self, name: str) -> bool:
        return name not in self._bins and not self._store.vocab[name].buckets

    def _count(self, rows: Rows, names: list[str]) -> dict[str, Words]:
        """By column."""
        counts = {name: np.zeros(len(self._store.vocab[name]), np.int64) for name in names}
        position_of = {name: position for position, name in enumerate(self._store.sparse_names)}
        for batch in rows.batches() if names else ():
            self.check_ids(batch)
            for name, of_column in counts.items():
                ids = batch.sparse if name in position_of else batch.lists[name].values().reshape(-1, 1)
                _count(ids, position_of.get(name, 0), of_column)
        return counts

    @cached_property
    def _shares(self) -> dict[str, Words]:
        """The counts of each column that shares a vocabulary, unless that was counted on other rows as well."""
        if self._counts_anew:
            return self._recounted
        shared = {name: users for name, users in self._users.items() if len(users) > 1 and self._has_tokens(name)}
        whole = self._store._with(View())
        train = Rows.of(whole.split("train") if whole.splits else whole)
        counts = self._count(train, [name for users in shared.values() for name in users])
        shares: dict[str, Words] = {}
        for vocabulary, users in shared.items():
            total = np.sum([counts[name] for name in users], axis=0)
            if np.array_equal(total[RESERVED:], self._store.vocab[vocabulary].counts[RESERVED:]):
                shares |= {name: counts[name] for name in users}
        return shares

    def check_ids(self, batch: EventBatch) -> None:
        has_stray = _has_stray_id(batch.sparse.view(np.uint32), self._sizes)
        for name, lists in (batch.lists or {}).items():
            has_stray |= lists.values().view(np.uint32).max(initial=0) >= len(self._store.vocab[name])
        if has_stray:
            raise damaged(self._store.file, "has an id that its vocabulary lacks")

    def _used(self, variant: Variant) -> dict[str, list[str]]:
        """Vocabularies, each with the columns that still use it."""
        ignored = set(variant.ignore)
        used = {name: [user for user in users if user not in ignored] for name, users in self._users.items()}
        return {name: users for name, users in used.items() if users}

    def _new_counts(self, vocabulary: str, users: list[str]) -> Words | None:
        """None if the vocabulary's own hold."""
        if not self._counts_anew and (users == self._users[vocabulary] or users[0] not in self._shares):
            return None
        first, *others = (self._shares[name] for name in users)
        return sum(others, first)

    def _buckets(self, vocabulary: str, variant: Variant) -> int | None:
        return None if vocabulary in self._bins else variant.of_column("buckets", vocabulary)

    def _merged(self, vocabulary: str) -> int:
        """The count of its most common token that has no id, or 0."""
        if vocabulary not in self._most_merged:
            vocab = self._store.vocab
            file = column_file(vocab.folder, vocab.description.vocabularies.index(vocabulary), RARE)
            _, counts = TokenFile(file, recorded_crc(vocab.manifest.get("crc32", {}), file)).checked()
            self._most_merged[vocabulary] = int(counts.max(initial=0))
        return self._most_merged[vocabulary]

    def check(self, variant: Variant) -> None:
        """Refuses a variant that names no vocabulary, or needs tokens which the store has merged."""
        for choice in ("min_count", "buckets"):
            for name in variant.named(choice):
                self._check_name(choice, name)
        lacking = []
        for vocabulary in self._used(variant):
            buckets = self._buckets(vocabulary, variant)
            min_count = variant.of_column("min_count", vocabulary)
            if self._store.vocab[vocabulary].buckets:
                self._check_hashed(vocabulary, variant)
            elif vocabulary not in self._bins and (buckets or min_count):
                needed = 1 if buckets else min_count or 1  # the least count of a token that it tells apart
                if self._merged(vocabulary) >= needed:
                    choice = "buckets need" if buckets else f"min_count={needed} needs"
                    lacking.append((self._merged(vocabulary), vocabulary, choice))
        if lacking:
            most, name, choice = max(lacking)
            raise UsageError(
                f"{choice} tokens of {name} that the store has merged into the unknown id, so only a min_count "
                f"above {most:,} can be priced. {KEEP_EVERY_TOKEN}"
            )

    def _check_name(self, choice: str, name: str) -> None:
        vocabulary = self._vocabulary_of.get(name, name)
        if vocabulary != name:
            raise UsageError(f"{choice} names {name}, which has the vocabulary of {vocabulary}. Name that.")
        with_tokens = [known for known in self._users if known not in self._bins]
        if name not in with_tokens:
            raise UsageError(f"{choice} names {name!r}, which is no column of tokens: {suggestion(name, with_tokens)}")

    def _check_hashed(self, vocabulary: str, variant: Variant) -> None:
        """As in `prepare`, a `min_count` for all columns passes over those that have buckets of their own."""
        stored = self._store.vocab[vocabulary].buckets or 1
        is_all_hashed = self._store.vocab.facts["buckets"]
        if buckets := self._buckets(vocabulary, variant):
            if not stored % buckets:
                return
        elif not (variant.min_count if is_all_hashed else vocabulary in variant.named("min_count")):
            return
        raise UsageError(
            f"{'the store' if is_all_hashed else vocabulary} is hashed into {stored:,} buckets and has no tokens, "
            f"so only buckets that divide {stored:,} can be priced. {KEEP_EVERY_TOKEN}"
        )

    def ids(self, variant: Variant) -> dict[str, int]:
        """How many each vocabulary that it uses would have."""
        return {name: self._ids(name, users, variant) for name, users in self._used(variant).items()}

    def _ids(self, vocabulary: str, users: list[str], variant: Variant) -> int:
        if buckets := self._buckets(vocabulary, variant):
            return RESERVED + buckets
        kept = self._kept(vocabulary, users, variant)
        return len(self._store.vocab[vocabulary]) if kept is None else RESERVED + int(np.count_nonzero(kept))

    def _kept(self, vocabulary: str, users: list[str], variant: Variant) -> NDArray[np.bool_] | None:
        """Whether each token keeps an id. None if the variant leaves the vocabulary alone."""
        if not self._has_tokens(vocabulary):
            return None
        min_count = variant.of_column("min_count", vocabulary)
        counts = self._new_counts(vocabulary, users)
        if counts is None:
            return None if min_count is None else self._store.vocab[vocabulary].counts[RESERVED:] >= min_count
        return counts[RESERVED:] >= (min_count or column_setting(self._store.vocab.facts, vocabulary, "min_count"))

    def renumbering(self, variant: Variant) -> Renumbering:
        columns: dict[str, ColumnIds] = {}
        for vocabulary, users in self._used(variant).items():
            buckets = self._buckets(vocabulary, variant)
            ids = self._hashed(vocabulary, buckets) if buckets else self._thresholded(vocabulary, users, variant)
            columns |= dict.fromkeys(users, ids)
        sparse = [columns.get(name, ColumnIds(RESERVED)) for name in self._store.sparse_names]
        lists = {name: columns[name] for name in self._store.list_names if name in columns}
        return Renumbering(sparse, lists, variant.seed)

    def _thresholded(self, vocabulary: str, users: list[str], variant: Variant) -> ColumnIds:
        stored = len(self._store.vocab[vocabulary])
        kept = self._kept(vocabulary, users, variant)
        if kept is None:
            return ColumnIds(stored)
        tokens = int(np.count_nonzero(kept))
        if kept[:tokens].all():
            return ColumnIds(RESERVED + tokens)
        counts = self._new_counts(vocabulary, users)
        if counts is not None and not counts[UNKNOWN] and np.count_nonzero(counts[RESERVED:]) == tokens:
            return ColumnIds(stored)  # training meets neither the others nor the unknown id, so all keep weight 0
        new_ids = np.full(stored, UNKNOWN, np.int32)
        new_ids[:RESERVED] = range(RESERVED)
        new_ids[RESERVED:][kept] = np.arange(RESERVED, RESERVED + tokens, dtype=np.int32)
        return ColumnIds(RESERVED + tokens, new_ids)

    def _hashed(self, vocabulary: str, buckets: int) -> ColumnIds:
        column = self._store.vocab[vocabulary]
        new_ids = np.arange(len(column), dtype=np.int32)
        of_tokens = new_ids[RESERVED:]
        if column.buckets:
            of_tokens[:] = RESERVED + (of_tokens - RESERVED) % buckets
        else:
            of_tokens[:] = bucket_ids(column.tokens[RESERVED:], buckets)
        if buckets <= len(of_tokens):
            return ColumnIds(RESERVED + buckets, new_ids, buckets)
        # Empty buckets get no weights, so memory follows the vocabulary however many are asked for.
        filled, places = np.unique(of_tokens, return_inverse=True)
        of_tokens[:] = RESERVED + places
        return ColumnIds(RESERVED + len(filled), new_ids, buckets)


@kernel
def _has_stray_id(sparse: NDArray[np.uint32], sizes: NDArray[np.uint32]) -> bool:
    rows, width = sparse.shape
    found = False
    for row in range(rows):
        for position in range(width):
            found |= get(sparse, row * width + position) >= get(sizes, position)
    return found


@kernel
def _count(sparse: Ids, position: int, counts: Words) -> None:
    """The caller has checked the ids."""
    rows, width = sparse.shape
    for row in range(rows):
        prefetch(counts, get(sparse, min(row + _IDS_AHEAD, rows - 1) * width + position))
        given = get(sparse, row * width + position)
        put(counts, given, get(counts, given) + 1)
