"""Evaluating a pipeline, or any system's folder of WAV files."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..scoring.recognizer import REPORTING_RECOGNIZER
from ..scoring.selection import Scores, Selector
from ..text.language import language_of
from .cache import Clip, ScoreCache
from .challenge import Item, check_items
from .page import write_page
from .summary import summarize
from .synthesis import resolve_options, speak_items

type Report = dict[str, Any]


def evaluate_pipeline(
    tts: Any,
    items: Sequence[Item],
    output_dir: str | Path,
    scorers: Selector | None = None,
    batch_size: int = 8,
    **options: Any,
) -> Report:
    """Speak the items with the pipeline's `options`, score them, and write `report.json` and `report.html`."""
    output_dir, options = Path(output_dir), resolve_options(tts, options)
    clips = speak_items(tts, items, output_dir / "audio", options, batch_size)
    shown = {name: value for name, value in options.items() if isinstance(value, str | int | float)}
    return _report(tts.model.name_or_path, shown, clips, output_dir, scorers)


def evaluate_folder(
    audio_dir: str | Path, items: Sequence[Item], output_dir: str | Path, scorers: Selector | None = None
) -> Report:
    """Score each item's `<utt_id>.wav`, and write `report.json` and `report.html`. A missing file lowers coverage."""
    check_items(items)
    clips = [Clip(item, file if (file := Path(audio_dir, item.file_name)).is_file() else None) for item in items]
    if not any(clip.file for clip in clips):
        raise FileNotFoundError(f"'{audio_dir}' has no <utt_id>.wav for any text, such as {items[0].file_name}.")
    return _report(str(audio_dir), {}, clips, Path(output_dir), scorers)


def write_json(file: Path, data: object) -> None:
    """The old file stays whole until the new one is."""
    draft = file.with_name(f"{file.name}.partial")
    draft.write_text(json.dumps(data, indent=2, ensure_ascii=False) + "\n", encoding="utf-8", errors="backslashreplace")
    draft.replace(file)


def _report(
    system: str, options: Mapping[str, Any], clips: Sequence[Clip], output_dir: Path, scorers: Selector | None
) -> Report:
    output_dir.mkdir(parents=True, exist_ok=True)
    scorers = scorers or Selector(REPORTING_RECOGNIZER)
    scores = ScoreCache(output_dir).score(scorers, clips)
    report = {
        "system": system,
        "options": options,
        "scorers": scorers.names,
        "notes": _notes(clips, scores, scorers, options),
        **summarize(clips, scores),
        "clips": [
            {
                "utt_id": clip.item.utt_id,
                "text": clip.item.text,
                "language": language_of(clip.item.text),
                "file": clip.file and str(clip.file.absolute()),
                "complete": clip.complete,
                "scores": score and score.to_dict(),
            }
            for clip, score in zip(clips, scores, strict=True)
        ],
    }
    write_json(output_dir / "report.json", report)
    write_page(report, output_dir / "report.html")
    return report


def _notes(
    clips: Sequence[Clip], scores: Sequence[Scores | None], scorers: Selector, options: Mapping[str, Any]
) -> list[str]:
    """What a reader must know before trusting the figures."""
    faults = {
        "have no audio, and count only towards coverage": sum(clip.file is None for clip in clips),
        "were cut off or ran on": sum(not clip.complete for clip in clips),
        "got no valid rating from the judge": sum(
            bool(scorers.judge and score and not score.rating) for score in scores
        ),
    }
    notes = [f"{count} of {len(clips)} texts {fault}." for fault, count in faults.items() if count]
    if options.get("best_of", 1) > 1 or options.get("adaptive"):
        notes.append("The audio was selected by scorers. One that both selects and judges flatters it.")
    return notes
