"""The NVVSpeech Challenge's files: the texts to speak, which serve as any test set, and the submission zip."""

import io
import ntpath
import re
import tempfile
import unicodedata
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from ..audio.io import Waveform, resample, to_pcm16
from ..data.tables import read_table
from ..text.spellings import canonicalize
from ..text.tags import TAGS

SUBMISSION_RATE = 16_000
COLUMNS = {
    "utt_id": ("utt_id", "id"),
    "text": ("text_with_nvvs", "text_with_mark", "text"),
    "audio": ("audio", "file_name"),
}
_LONGEST_ID_BYTES = 200
_SAFE_ID = re.compile(r"\w[\w.+@=#-]*")


@dataclass(frozen=True)
class Item:
    """Canonical text to speak. Its audio is `<utt_id>.wav`."""

    utt_id: str
    text: str

    def __post_init__(self) -> None:
        name = self.utt_id
        if not _SAFE_ID.fullmatch(name) or len(name.encode()) > _LONGEST_ID_BYTES or ntpath.isreserved(self.file_name):
            raise ValueError(
                f"The id {name[:80]!r} cannot name a file. Use up to {_LONGEST_ID_BYTES} bytes of letters, digits and "
                "_.+@=#-, starting with a letter or digit, and no device name such as NUL."
            )

    @property
    def file_name(self) -> str:
        return f"{self.utt_id}.wav"


def check_items(items: Sequence[Item]) -> None:
    """Refuse no items, and ids that would name the same file on some system."""
    if not items:
        raise ValueError("There are no texts. Give at least one row.")
    rows: dict[str, int] = {}
    for row, item in enumerate(items, 1):
        if (first := rows.setdefault(unicodedata.normalize("NFC", item.utt_id).casefold(), row)) != row:
            raise ValueError(f"Rows {first} and {row} both have the id {item.utt_id!r}, ignoring case. Rename one.")


def read_items(path: str | Path, tags: Sequence[str] = TAGS) -> list[Item]:
    """The rows of a JSON Lines, CSV or TSV file, with an id and a text in any spelling of the tags.

    A row without an id takes the stem of its `audio` or `file_name`, or else its number.
    """
    items = []
    for number, row in enumerate(read_table(path, COLUMNS), 1):
        try:
            items.append(_item_of(row, number, tags))
        except ValueError as error:
            raise ValueError(f"Row {number} of '{path}': {error}") from error
    check_items(items)
    return items


def _item_of(row: Mapping[str, Any], number: int, tags: Sequence[str]) -> Item:
    name, text, audio = map(row.get, COLUMNS)
    if not isinstance(text, str):
        raise ValueError(f"It has no text. Put it in one of the fields {', '.join(COLUMNS['text'])}.")
    if name is None:
        name = Path(audio).stem if isinstance(audio, str) else f"{number:06d}"
    return Item(str(name), canonicalize(text, tags).strip())


def write_submission(path: str | Path, items: Sequence[Item], outputs: Iterable[Mapping[str, Any]]) -> None:
    """Zip `<utt_id>.wav`, 16 kHz mono 16-bit, from each item's `audio` and `sampling_rate`.

    `outputs` may be lazy. The file at `path` is replaced only once the whole submission is valid.
    """
    check_items(items)
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"'{path}' is a folder. Name a .zip file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with zipfile.ZipFile(draft := Path(folder, path.name), "w") as archive:
            for item, output in zip(items, outputs, strict=True):
                archive.writestr(item.file_name, _wav_bytes(item, output["audio"], output["sampling_rate"]))
        draft.replace(path)


def _wav_bytes(item: Item, audio: Waveform, sampling_rate: int) -> bytes:
    if audio.ndim != 1 or not len(audio) or not np.isfinite(audio).all():
        raise ValueError(
            f"The audio of {item.utt_id!r} is empty, not mono or not finite: it would fail the submission."
        )
    samples = to_pcm16(resample(audio, sampling_rate, SUBMISSION_RATE))
    soundfile.write(wav := io.BytesIO(), samples, SUBMISSION_RATE, format="WAV")
    return wav.getvalue()
