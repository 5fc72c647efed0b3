"""A grid search over guidance, noise and steps on a development set."""

import json
import math
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..scoring.base import import_extra
from ..scoring.metrics import LOWER_IS_BETTER, objective
from ..scoring.selection import Selector
from .cache import ScoreCache
from .challenge import Item
from .report import write_json
from .summary import LABELS, clip_counts, estimate, format_figure, markdown_table
from .synthesis import DECODING_OPTIONS, resolve_options, speak_items

GUIDANCE_SCALES = (1.0, 2.0, 2.5)
NOISE_SCALES = (0.5, 0.7, 0.9)
SCORER_OF = {
    "wer": "recognizer", "cer": "recognizer", "dnsmos": "dnsmos", "precision": "detector", "recall": "detector",
    "f1": "detector", "ntd": "detector", "track2_score": "judge",
}  # fmt: skip
METRICS = ("objective", *SCORER_OF)
_PLOTTED = ("wer", "f1", "dnsmos", "track2_score")


def search(
    tts: Any,
    items: Sequence[Item],
    output_dir: str | Path,
    guidance_scales: Sequence[float] = GUIDANCE_SCALES,
    noise_scales: Sequence[float] = NOISE_SCALES,
    steps: Sequence[int] | None = None,
    scorers: Selector | None = None,
    metric: str = "objective",
    batch_size: int = 8,
    **options: Any,
) -> dict[str, Any]:
    """Try every setting with the same seed, and write `search.json`, `search.md` and `search.png`.

    Returns the `cells` and the `best` setting by `metric`. Among equals, the one with the fewest steps wins.
    """
    output_dir, scorers = Path(output_dir), scorers or Selector()
    grid = _grid(guidance_scales, noise_scales, steps or [resolve_options(tts, {})["num_inference_steps"]])
    if metric != "objective" and SCORER_OF.get(metric) not in scorers.names:
        usable = [name for name in METRICS if name == "objective" or SCORER_OF[name] in scorers.names]
        raise ValueError(f"These scorers cannot rank by {metric!r}. Choose one of {', '.join(usable)}.")
    figure = import_extra("matplotlib.figure").Figure(layout="constrained")
    cache, cells = ScoreCache(output_dir), []
    for setting in tqdm(grid, desc="Searching", unit="setting", disable=None):
        folder = output_dir / "w{}_tau{}_steps{}".format(*setting.values())
        clips = speak_items(tts, items, folder, options | setting, batch_size)
        cell = estimate(list(map(clip_counts, clips, cache.score(scorers, clips), strict=True)))
        complete = 1 - cell["counts"]["incomplete"] / len(clips)
        cells.append({"setting": setting, "objective": complete * objective(cell["figures"], scorers.weights), **cell})
    best = max(cells, key=lambda cell: (_merit(cell, metric), -cell["setting"]["num_inference_steps"]))
    result = {"metric": metric, "scorers": scorers.names, "best": best["setting"], "cells": cells}
    write_json(output_dir / "search.json", result)
    (output_dir / "search.md").write_text(search_table(result) + "\n", encoding="utf-8")
    _plot(figure, cells)
    figure.savefig(output_dir / "search.png", dpi=120)
    return result


def search_table(result: Mapping[str, Any]) -> str:
    names = [name for name in SCORER_OF if name in result["cells"][0]["figures"]]
    rows = [
        [
            *(f"{value:g}" for value in cell["setting"].values()),
            *(format_figure(name, cell["figures"].get(name)) for name in names),
            cell["counts"]["incomplete"],
            f"{cell['objective']:.4f}",
            "best" if cell["setting"] == result["best"] else "",
        ]
        for cell in result["cells"]
    ]
    return markdown_table(["w", "τ", "Steps", *(LABELS[name] for name in names), "Incomplete", "Objective", ""], rows)


def generation_config_file(checkpoint: str | Path) -> Path:
    if not (file := Path(checkpoint, "generation_config.json")).is_file():
        raise FileNotFoundError(
            f"There is no '{file}' to write the best setting to. Search a checkpoint in a local folder."
        )
    return file


def write_generation_config(checkpoint: str | Path, setting: Mapping[str, float]) -> None:
    """Make a setting the checkpoint's default, and leave the rest of the file as it is."""
    file = generation_config_file(checkpoint)
    write_json(file, json.loads(file.read_bytes()) | setting)


def _grid(
    guidance_scales: Sequence[float], noise_scales: Sequence[float], steps: Sequence[int]
) -> list[dict[str, Any]]:
    """Checked whole, so that a bad value cannot end the search hours in."""
    limits = [(guidance_scales, 0, math.inf), (noise_scales, 0, 1), (steps, 1, math.inf)]
    for name, (values, low, high) in zip(DECODING_OPTIONS, limits, strict=True):
        if not values or not all(math.isfinite(value) and low <= value <= high for value in values):
            raise ValueError(f"The values of {name} are {list(values)}; give one or more from {low} to {high}.")
    axes = sorted(set(map(float, guidance_scales))), sorted(set(map(float, noise_scales))), sorted(set(steps))
    return [dict(zip(DECODING_OPTIONS, values, strict=True)) for values in product(*axes)]


def _merit(cell: Mapping[str, Any], metric: str) -> float:
    value = cell["objective"] if metric == "objective" else cell["figures"].get(metric)
    if value is None:
        return -math.inf
    return -value if metric in LOWER_IS_BETTER else value


def _plot(figure: Any, cells: Sequence[Mapping[str, Any]]) -> None:
    """Each figure against guidance, with a line for each noise scale and step count."""
    names = [name for name in _PLOTTED if all(cell["figures"].get(name) is not None for cell in cells)]
    lines: dict[str, list[Mapping[str, Any]]] = {}
    for cell in cells:
        lines.setdefault("τ = {noise_scale:g}, {num_inference_steps} steps".format(**cell["setting"]), []).append(cell)
    figure.set_size_inches(3.6 * (len(names) + 1), 3.4)
    *panels, last = figure.subplots(1, len(names) + 1, squeeze=False)[0]
    for label, line in lines.items():
        guidance = [cell["setting"]["guidance_scale"] for cell in line]
        last.plot(guidance, [cell["objective"] for cell in line], "o-", label=label)
        for panel, name in zip(panels, names, strict=True):
            scale = 100 if "%" in LABELS[name] else 1
            panel.plot(guidance, [scale * cell["figures"][name] for cell in line], "o-")
    for panel, title in zip([*panels, last], [*(LABELS[name] for name in names), "Objective"], strict=True):
        panel.set(title=title, xlabel="guidance scale w")
        panel.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
