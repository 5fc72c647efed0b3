"""Figures for a set of utterances. Each adds counts, and every figure is a function of their sums."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields

from .judge import WEIGHTS as RUBRIC_WEIGHTS
from .judge import Rating
from .positions import TOLERANCE
from .selection import WEIGHTS, Scores

type Counts = dict[str, float]
type Figures = dict[str, float | None]

LOWER_IS_BETTER = ("wer", "cer", "wer_without_sounds", "ntd")
_DIMENSIONS = [field.name for field in fields(Rating)]


def counts_of(scores: Scores | None, language: str = "en", tag: str | None = None) -> Counts:
    """What one item adds. None is an item with no audio. With a `tag`, the other tags' events are left out."""
    counts: Counts = {"items": 1}
    if scores is None:
        return counts
    counts["covered"] = 1
    if scores.transcript:
        counts |= {name: value for name, value in vars(scores.transcript).items() if name != "text"}
    if detection := scores.detection:
        results = [result for result in detection.tags if tag in (None, result.tag)]
        distances = [
            abs(result.position - result.wanted_position)
            for result in results
            if result.position is not None and result.wanted_position is not None
        ]
        counts |= {
            "true_positives": len(distances),
            "false_positives": sum(result.wanted_position is None for result in results),
            "false_negatives": sum(result.position is None for result in results),
            "distance": sum(distances) / max(detection.units, 1),
        }
    if scores.dnsmos is not None:
        counts |= {"dnsmos": scores.dnsmos, "dnsmos_items": 1}
    if scores.rating:
        counts |= {f"{name}_{language}": value for name, value in asdict(scores.rating).items()}
        counts[f"rated_{language}"] = 1
    return counts


def add_counts(items: Iterable[Counts]) -> Counts:
    """Zeros stay: they tell that a scorer ran."""
    total: Counts = {}
    for counts in items:
        total |= {name: total.get(name, 0) + count for name, count in counts.items()}
    return total


def figures_of(counts: Mapping[str, float]) -> Figures:
    """The figures of the scorers that ran. Rates are fractions, and None is undefined."""
    figures: Figures = {}
    if "words" in counts:
        figures["wer"] = counts["word_errors"] / max(counts["words"], 1)
        figures["cer"] = counts["character_errors"] / max(counts["characters"], 1)
        figures["wer_without_sounds"] = counts["word_errors_without_sounds"] / max(counts["words"], 1)
    if "true_positives" in counts:
        figures |= tag_figures(counts)
    if "dnsmos" in counts:
        figures["dnsmos"] = counts["dnsmos"] / counts["dnsmos_items"] if counts["dnsmos_items"] else None
    if any(f"rated_{language}" in counts for language in TOLERANCE):
        figures["track2_score"] = track2_score(counts)
    return figures


def tag_figures(counts: Mapping[str, float]) -> Figures:
    """NVV-SuperBench's definitions (arXiv 2604.16211). A zero denominator gives 0, and NTD needs a match."""
    hits = counts.get("true_positives", 0)
    precision = _ratio(hits, hits + counts.get("false_positives", 0))
    recall = _ratio(hits, hits + counts.get("false_negatives", 0))
    f1, coverage = _harmonic_mean(precision, recall), _ratio(counts.get("covered", 0), counts.get("items", 0))
    return {
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "coverage": coverage,
        "ca_f1": _harmonic_mean(f1, coverage),
        "ntd": counts["distance"] / hits if hits else None,
    }


def track2_score(counts: Mapping[str, float]) -> float | None:
    """`100 Σ weight · clip((mean rating − 1) / 4, 0, 1)`, averaged over the languages that were rated."""
    scores = [
        sum(
            100 * weight * max((counts[f"{name}_{language}"] / rated - 1) / 4, 0)
            for name, weight in zip(_DIMENSIONS, RUBRIC_WEIGHTS, strict=True)
        )
        for language in TOLERANCE
        if (rated := counts.get(f"rated_{language}"))
    ]
    return sum(scores) / len(scores) if scores else None


def measure(scores: Iterable[Scores | None], languages: Iterable[str]) -> Figures:
    """The figures of utterances in these languages, one for each."""
    return figures_of(add_counts(map(counts_of, scores, languages, strict=True)))


def objective(figures: Mapping[str, float | None], weights: Mapping[str, float] = WEIGHTS) -> float:
    """One number from 0 to 1 to compare settings or checkpoints: best-of-N's sum, on fixed scales.

    Min-max scaling would make the smallest chance difference in one figure count in full.
    """
    worst_and_best = {
        "judge": ("track2_score", 0, 100),
        "detector": ("f1", 0, 1),
        "recognizer": ("wer_without_sounds", 1, 0),
        "dnsmos": ("dnsmos", 1, 5),
    }
    terms = {
        scorer: min(max((value - worst) / (best - worst), 0), 1)
        for scorer, (name, worst, best) in worst_and_best.items()
        if (value := figures.get(name)) is not None
    }
    return _ratio(sum(weights[scorer] * term for scorer, term in terms.items()), sum(map(weights.__getitem__, terms)))


def _ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else 0.0


def _harmonic_mean(first: float, second: float) -> float:
    return _ratio(2 * first * second, first + second)
