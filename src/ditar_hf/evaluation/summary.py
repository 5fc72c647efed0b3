"""Figures with bootstrap intervals: over all clips, by language and by tag."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..scoring.metrics import Counts, add_counts, counts_of, figures_of
from ..scoring.selection import Scores
from ..text.language import language_of
from ..text.tags import find_tags
from .cache import Clip

RESAMPLES = 1000
CONFIDENCE = 0.95
LABELS = {
    "wer": "WER %", "cer": "CER %", "wer_without_sounds": "WER % without sounds", "dnsmos": "DNSMOS",
    "precision": "Precision", "recall": "Recall", "f1": "F1", "coverage": "Coverage", "ca_f1": "CA-F1", "ntd": "NTD",
    "track2_score": "Track2Score",
}  # fmt: skip


def format_figure(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if "%" in LABELS[name]:
        return f"{100 * value:.1f}"
    return f"{value:.2f}" if name in ("dnsmos", "track2_score") else f"{value:.3f}"


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines)


def estimate(items: Sequence[Counts]) -> dict[str, Any]:
    """The items' counts, their figures, and for each a percentile interval from resampling the items."""
    counts = add_counts(items)
    figures, rng = figures_of(counts), np.random.default_rng(0)
    table = np.array([[item.get(name, 0) for name in counts] for item in items], np.float64)
    draws = []
    for _ in range(RESAMPLES if counts.get("covered", 0) > 1 else 0):
        repeats = np.bincount(rng.integers(len(items), size=len(items)), minlength=len(items))
        if (draw := dict(zip(counts, (repeats @ table).tolist(), strict=True)))["covered"]:  # A rare tag may be absent.
            draws.append(figures_of(draw))
    intervals = {}
    for name in figures:
        values = [value for drawn in draws if (value := drawn[name]) is not None]
        intervals[name] = np.quantile(values, [0.5 - CONFIDENCE / 2, 0.5 + CONFIDENCE / 2]).tolist() if values else None
    return {"figures": figures, "intervals": intervals, "counts": counts}


def clip_counts(clip: Clip, scores: Scores | None, tag: str | None = None) -> Counts:
    return counts_of(scores, language_of(clip.item.text), tag) | {"incomplete": not clip.complete}


def summarize(clips: Sequence[Clip], scores: Sequence[Scores | None]) -> dict[str, Any]:
    """A tag's figures are those of the texts that have it, with its false alarms in all the texts."""
    counts = [clip_counts(*pair) for pair in zip(clips, scores, strict=True)]
    languages = [language_of(clip.item.text) for clip in clips]
    wanted = [set(find_tags(clip.item.text)) for clip in clips]
    found = {result.tag for score in scores if score and score.detection for result in score.detection.tags}
    by_tag = {}
    for tag in sorted(found.union(*wanted)):
        items = []
        for clip, score, tags in zip(clips, scores, wanted, strict=True):
            item = clip_counts(clip, score, tag)
            items.append(item if tag in tags else {"items": 0, "false_positives": item.get("false_positives", 0)})
        if tag not in found:  # The detector lacks it, so its zeros would be no measurement.
            items = [{name: count for name, count in item.items() if name != "true_positives"} for item in items]
        else:
            items = [{"true_positives": 0} | item for item in items]
        by_tag[tag] = estimate(items)
    return {
        "overall": estimate(counts),
        "by_language": {
            language: estimate([item for item, its in zip(counts, languages, strict=True) if its == language])
            for language in sorted(set(languages))
        },
        "by_tag": by_tag,
    }


def format_estimate(group: dict[str, Any], name: str) -> str:
    """Such as `4.1 (3.0 to 5.3)`."""
    text, interval = format_figure(name, group["figures"].get(name)), group["intervals"].get(name)
    return f"{text} ({' to '.join(format_figure(name, end) for end in interval)})" if interval else text
