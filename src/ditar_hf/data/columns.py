"""Whole columns of a corpus as arrays, without a Python loop over its rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset
from numpy.typing import NDArray

POSITIONS = ("initial", "medial", "final", "alone")
"""Where a tag stands: with words only after it, on both sides, only before it, or nowhere."""


@dataclass(frozen=True)
class Labels:
    """Items that each belong to a row and have one of a few names: item `i` is `names[codes[i]]` in row `rows[i]`."""

    names: list[str]
    codes: NDArray[np.int64]
    rows: NDArray[np.int64]

    def totals(self, row_weights: NDArray[np.floating] | NDArray[np.integer]) -> NDArray[np.floating]:
        """The sum of the weights of each name's items."""
        return np.bincount(self.codes, row_weights[self.rows], len(self.names)).astype(np.float64)

    def has(self, name: str) -> NDArray[np.bool_]:
        return self.codes == (self.names.index(name) if name in self.names else -1)


def column(dataset: Dataset, name: str) -> pa.ChunkedArray:
    return dataset.with_format("arrow", columns=[name])[:][name]


def row_labels(dataset: Dataset, name: str) -> Labels:
    """One item for each row. A missing column or value has the name `""`."""
    values = column(dataset, name) if name in dataset.column_names else pa.chunked_array([pa.nulls(len(dataset))])
    return _labels(values.cast(pa.large_string()).fill_null("").combine_chunks(), np.arange(len(dataset)))


def tag_labels(dataset: Dataset) -> tuple[Labels, Labels]:
    """One item for each tag in the canonical `text`: by its name, and by its position."""
    split = pc.split_pattern(column(dataset, "text").cast(pa.large_string()).combine_chunks(), "[")
    parts, offsets = split.flatten(), split.offsets.to_numpy()
    rows = np.repeat(np.arange(len(split)), np.diff(offsets))
    at = np.flatnonzero(np.arange(len(parts)) != offsets[rows])  # All parts but a row's first read "name] words".
    has_words = pc.match_substring_regex(parts, r"[\pL\pN][^\]]*$").to_numpy(zero_copy_only=False)
    worded, rows = np.concatenate([[0], has_words.cumsum()]), rows[at]
    before, after = worded[at] > worded[offsets[rows]], worded[offsets[rows + 1]] > worded[at]
    positions = np.select([after & ~before, after & before, before], [0, 1, 2], 3)
    names = pc.list_element(pc.split_pattern(parts.take(at), "]", max_splits=1), 0)
    return _labels(names, rows), Labels(list(POSITIONS), positions, rows)


def _labels(values: pa.Array, rows: NDArray[np.int64]) -> Labels:
    encoded = values.dictionary_encode()
    return Labels(encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64), rows)
