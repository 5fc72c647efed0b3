"""What a corpus holds, by tag, position, language and speaker, before and after rebalancing."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from datasets import Dataset
from numpy.typing import NDArray

from ..text.tags import TAGS
from .columns import Labels, column, row_labels, tag_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SPEAKERS_SHOWN = 12
_LONGEST_NAME = 28

type Section = dict[str, tuple[int, int]]
type Report = dict[str, Section]
"""For each section, each name's count before and after rebalancing."""


def corpus_report(dataset: Dataset, indices: NDArray[np.int64] | None = None, tags: Sequence[str] = TAGS) -> Report:
    """Count a loaded or prepared corpus as it is, and as `indices` (from `rebalance`) repeats it.

    Tags and positions count occurrences; languages and speakers count rows.
    """
    before = np.ones(len(dataset))
    after = before if indices is None else np.bincount(indices, minlength=len(dataset)).astype(np.float64)
    names, positions = tag_labels(dataset)
    seconds = column(dataset, "seconds").to_numpy()
    is_plain = np.bincount(names.rows, minlength=len(dataset)) == 0

    def count(labels: Labels) -> Section:
        pairs = zip(labels.names, labels.totals(before), labels.totals(after), strict=True)
        return {name or "(none)": (round(old), round(new)) for name, old, new in pairs}

    def by_size(section: Section) -> Section:
        return dict(sorted(section.items(), key=lambda item: -item[1][0]))

    totals = {"rows": before, "rows without a tag": is_plain, "seconds": seconds}
    return {
        "corpus": {name: (round(before @ values), round(after @ values)) for name, values in totals.items()},
        "tag": by_size(dict.fromkeys(tags, (0, 0)) | count(names)),
        "position": count(positions),
        "language": by_size(count(row_labels(dataset, "language"))),
        "speaker": by_size(count(row_labels(dataset, "speaker"))),
    }


def format_report(report: Report) -> str:
    lines = []
    for title, section in report.items():
        lines.append(f"\n{title:<{_LONGEST_NAME + 2}}{'before':>12}{'after':>12}{'ratio':>8}")
        for name, (old, new) in _shown(title, section):
            lines.append(f"  {name:<{_LONGEST_NAME}}{old:>12,}{new:>12,}{f'{new / old:.2f}' if old else '-':>8}")
    return "\n".join(lines).lstrip()


def plot_report(report: Report) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 7), layout="constrained")
    panels = figure.subplot_mosaic([["tag", "position"], ["tag", "language"], ["tag", "speaker"], ["tag", "speaker"]])
    for title, axes in panels.items():
        names, counts = zip(*_shown(str(title), report[str(title)]), strict=True)
        for side, label in enumerate(("before", "after")):
            bars = axes.barh(
                np.arange(len(names)) + 0.4 * side - 0.2, [pair[side] for pair in counts], 0.4, label=label
            )
            axes.bar_label(bars, fmt="{:,.0f}", fontsize=7, padding=2)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        axes.set(xlabel="occurrences" if title in ("tag", "position") else "rows", title=f"By {title}")
        axes.locator_params(axis="x", nbins=4, integer=True)
        axes.margins(x=0.15, y=0.02)
        axes.invert_yaxis()
    panels["tag"].legend(title="rebalancing", loc="lower right")
    return figure


def save_report(report: Report, output_dir: str | os.PathLike[str]) -> None:
    """Write `corpus_report.txt`, `.json` (which has every speaker) and `.png`."""
    Path(output_dir).mkdir(parents=True, exist_ok=True)
    path = Path(output_dir, "corpus_report.txt")
    path.write_text(format_report(report) + "\n", encoding="utf-8")
    named = {
        title: {name: {"before": old, "after": new} for name, (old, new) in section.items()}
        for title, section in report.items()
    }
    path.with_suffix(".json").write_text(json.dumps(named, indent=1, ensure_ascii=False), encoding="utf-8")
    plot_report(report).savefig(path.with_suffix(".png"), dpi=110)


def _shown(title: str, section: Section) -> list[tuple[str, tuple[int, int]]]:
    """Short, printable names, with the smaller speakers or languages as one line."""
    items = list(section.items())
    if title != "tag" and len(items) > SPEAKERS_SHOWN:
        old, new = np.sum([counts for _, counts in items[SPEAKERS_SHOWN - 1 :]], axis=0).tolist()
        items[SPEAKERS_SHOWN - 1 :] = [(f"({len(items) - SPEAKERS_SHOWN + 1:,} others)", (old, new))]
    return [("".join(filter(str.isprintable, name))[:_LONGEST_NAME], counts) for name, counts in items]
