"""Plain speech in which the detector is trained and tested."""

from pathlib import Path
from typing import Literal

from ..audio.io import Waveform, read_audio
from ..data.tables import read_table
from ..text.tags import find_tags

_COLUMNS = {"audio": ("audio", "file_name"), "text": ("text",), "speaker": ("speaker",)}


def load_speech(
    manifest: Path, sampling_rate: int, split: Literal["train", "test", "all"], max_seconds: float = float("inf")
) -> list[Waveform]:
    """The untagged rows of a table with `audio` or `file_name`, `text` and `speaker`.

    In the order of their names, speakers go to the train and test splits in turn.
    """
    rows = read_table(manifest, _COLUMNS)
    for number, row in enumerate(rows, 1):
        if missing := _COLUMNS.keys() - row.keys():
            raise ValueError(f"Row {number} of '{manifest}' has no {' or '.join(sorted(missing))}.")
    rows = [row for row in rows if not find_tags(row["text"])]
    speakers = sorted({row["speaker"] for row in rows})
    chosen = set({"train": speakers[::2], "test": speakers[1::2], "all": speakers}[split])
    waveforms, seconds = [], 0.0
    for row in rows:
        if row["speaker"] in chosen and seconds < max_seconds:
            waveforms.append(read_audio(manifest.parent / row["audio"], sampling_rate))
            seconds += len(waveforms[-1]) / sampling_rate
    return waveforms
