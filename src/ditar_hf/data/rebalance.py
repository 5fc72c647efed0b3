"""Long-tail rebalancing: how many times each row appears in an epoch."""

import logging
import math
from dataclasses import dataclass

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray

from ..text.spellings import tag_named
from .columns import Labels, column, row_labels, tag_labels
from .flags import flag

logger = logging.getLogger(__name__)

type Weights = NDArray[np.float64]


@dataclass
class RebalanceOptions:
    """How to repeat rows with rare tags, and to balance languages and speakers."""

    rebalance: bool = flag(True, "Repeat and cap rows as below. If false, only the length filter applies.")
    boost: float = flag(
        3.0, "b in r = sqrt(f_max / f) * b, for every tag. It never lifts a tag above the commonest. 1 is no boost."
    )
    tag_boosts: list[str] = flag([], "Further factors for single tags, such as: cry=2 throat_clearing=1.5")
    min_tag_share: float = flag(
        0.02, "f_max is at least this share of the rows, so that tags are repeated even if all of them are rare."
    )
    max_repeats: int = flag(20, "r_max: the most times that one row appears in an epoch.")
    english_ratio: float | None = flag(
        None, "English rows for each Mandarin row, reached by repeating the scarcer language. Default: as it comes."
    )
    max_speaker_share: float = flag(1.0, "The largest share of an epoch that one speaker may have.")
    min_seconds: float = flag(0.1, "Leave out shorter recordings.")
    max_seconds: float = flag(30.0, "Leave out longer recordings.")

    def __post_init__(self) -> None:
        limits = {
            "boost": (1 <= self.boost < math.inf, "at least 1"),
            "min_tag_share": (0 <= self.min_tag_share <= 1, "from 0 to 1"),
            "max_repeats": (1 <= self.max_repeats <= 1000, "from 1 to 1000"),
            "english_ratio": (self.english_ratio is None or 0 < self.english_ratio < math.inf, "above 0"),
            "max_speaker_share": (0 < self.max_speaker_share <= 1, "above 0 and at most 1"),
            "max_seconds": (self.max_seconds > self.min_seconds, f"above min_seconds ({self.min_seconds})"),
        }
        for name, (is_valid, limit) in limits.items():
            if not is_valid:
                raise ValueError(f"{name} is {getattr(self, name)}, but must be {limit}.")
        self.boosts_by_spelling()

    def boosts_by_spelling(self) -> dict[str, float]:
        boosts = {}
        for item in self.tag_boosts:
            spelling, _, factor = item.partition("=")
            if not factor.replace(".", "", 1).isdecimal() or not float(factor):
                raise ValueError(f"tag_boosts has {item!r}, but takes a tag and a factor above 0, such as cry=2.")
            boosts[spelling] = float(factor)
        return boosts


def rebalance(dataset: Dataset, options: RebalanceOptions | None = None, seed: int = 0) -> NDArray[np.int64]:
    """The row indices of one epoch, in ascending order, each as many times as its row is to be seen.

    `dataset` has canonical `text` and `seconds`, and may have `speaker` and `language`. The length filter comes
    first, then tags, languages and speakers, so the caps always hold. `seed` decides which rows round up.
    """
    options = options or RebalanceOptions()
    weights = _within_length(column(dataset, "seconds").to_numpy(), options).astype(np.float64)
    if options.rebalance:
        weights *= _tag_repeats(tag_labels(dataset)[0], weights, options)
        if options.english_ratio is not None:
            _balance_languages(weights, row_labels(dataset, "language"), options.english_ratio, options.max_repeats)
        if options.max_speaker_share < 1:
            _cap_speakers(weights, row_labels(dataset, "speaker"), options.max_speaker_share)
    return np.repeat(np.arange(len(weights)), _rounded(weights, np.random.default_rng(seed)))


def _within_length(seconds: NDArray[np.floating], options: RebalanceOptions) -> NDArray[np.bool_]:
    kept = (seconds >= options.min_seconds) & (seconds <= options.max_seconds)
    limits = f"min_seconds ({options.min_seconds:g}) to max_seconds ({options.max_seconds:g})"
    if not kept.any():
        raise ValueError(f"None of the {len(kept)} recordings lasts from {limits}. Change those, or cut the audio.")
    if not kept.all():
        logger.warning("Left out %d of %d recordings that do not last from %s.", (~kept).sum(), len(kept), limits)
    return kept


def _tag_repeats(tags: Labels, kept: Weights, options: RebalanceOptions) -> Weights:
    """r = clip(sqrt(f_max / f) * b, 1, r_max), for the row's neediest tag. f counts the rows that have a tag."""
    rows, codes = np.divmod(np.unique(tags.rows * len(tags.names) + tags.codes), max(len(tags.names), 1))
    frequency = Labels(tags.names, codes, rows).totals(kept)
    rarity = frequency.max(initial=options.min_tag_share * kept.sum()) / np.maximum(frequency, 1)
    factors = np.minimum(np.sqrt(rarity) * options.boost, rarity)
    for spelling, boost in options.boosts_by_spelling().items():
        try:
            factors[tags.names.index(tag_named(spelling, tags.names))] *= boost
        except ValueError as error:
            raise ValueError(
                f"tag_boosts names {spelling!r}, but the corpus has only these tags: {', '.join(tags.names) or 'none'}."
            ) from error
    repeats = np.ones(len(kept))
    np.maximum.at(repeats, rows, factors[codes])
    return np.minimum(repeats, options.max_repeats)


def _balance_languages(weights: Weights, languages: Labels, english_ratio: float, max_repeats: int) -> None:
    english, mandarin = languages.has("en"), languages.has("zh")
    if not weights[english].any() or not weights[mandarin].any():
        raise ValueError(f"english_ratio is {english_ratio}, but the corpus lacks English or Mandarin. Leave it unset.")
    scarce, target = english, english_ratio * weights[mandarin].sum()
    if weights[english].sum() > target:
        scarce, target = mandarin, weights[english].sum() / english_ratio
    scarce = scarce & (weights > 0)
    if scarce.sum() * max_repeats < target:
        logger.warning("english_ratio %g is out of reach with max_repeats %d.", english_ratio, max_repeats)
    # The largest weights stop at the cap, and the others make up for them.
    ordered = np.sort(weights[scarce])
    scale = ((target - max_repeats * np.arange(len(ordered))[::-1]) / ordered.cumsum()).max()
    weights[scarce] = np.minimum(weights[scarce] * scale, max_repeats)


def _cap_speakers(weights: Weights, speakers: Labels, max_share: float) -> None:
    """Thin the largest speakers until each has `max_share` of what remains. Rows with no speaker stay as they are."""
    totals = speakers.totals(weights)
    is_named = (np.array(speakers.names) != "") & (totals > 0)
    largest = np.sort(totals[is_named])[::-1]
    if not totals[~is_named].any() and len(largest) * max_share < 1 - 1e-9:
        raise ValueError(
            f"max_speaker_share is {max_share}, but with {len(largest)} speakers it must be at least 1/{len(largest)}."
        )
    # With the k largest at the cap, cap = max_share * (k * cap + the rest). The right k gives the lowest cap.
    rest = totals.sum() - np.concatenate([[0], largest.cumsum()])
    room = 1 - max_share * np.arange(len(rest))
    cap = (max_share * rest[room > 1e-9] / room[room > 1e-9]).min()
    weights *= np.where(is_named, np.minimum(cap / np.maximum(totals, 1e-9), 1), 1)[speakers.codes]


def _rounded(weights: Weights, rng: np.random.Generator) -> NDArray[np.int64]:
    """Systematic rounding: rows of equal weight get their exact total, give or take one."""
    fractions, counts = np.modf(weights.round(9))
    order = rng.permutation(np.flatnonzero(fractions))
    order = order[np.argsort(weights[order], kind="stable")]
    counts[order] += np.diff(np.floor(fractions[order].cumsum() + rng.random()), prepend=0)
    return counts.astype(np.int64)
