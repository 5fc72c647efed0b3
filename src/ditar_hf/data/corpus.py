"""Loading a user's recordings and transcripts, with every row checked and every label made one of the tags."""

import html
import io
import json
import logging
import mmap
import os
import re
import tempfile
import unicodedata
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Any, Literal, get_args

import datasets
import pyarrow as pa
import soundfile
from datasets import Dataset

from ..audio.io import Waveform, read_audio
from ..text.language import language_of
from ..text.spellings import match_labels, unknown_tag_message
from ..text.tags import TAGS
from .sources import Source, open_source
from .tables import AUDIO_SUFFIXES, Record

logger = logging.getLogger(__name__)

UnmatchedLabels = Literal["remove", "skip_row", "error"]

COLUMNS = {
    "audio": ("audio", "file_name", "audio_filepath", "audio_path", "audio_file", "wav_path", "wav", "file_path",
              "filename", "filepath", "path", "file"),
    "text": ("text_with_nvvs", "text_with_mark", "text", "result", "caption", "transcript", "transcription",
             "sentence"),
    "speaker": ("speaker", "speaker_id", "speaker_name", "spk", "spk_id", "client_id"),
    "language": ("language", "lang", "locale"),
}  # fmt: skip
SCHEMA = pa.schema(
    {
        "audio": pa.struct({"bytes": pa.binary(), "path": pa.string()}),
        "text": pa.string(),
        "speaker": pa.string(),
        "language": pa.string(),
        "seconds": pa.float32(),
        "token_ends": pa.list_(pa.float32()),
    }
)
_LANGUAGES = dict.fromkeys(("en", "eng", "english", "英语", "英文"), "en") | dict.fromkeys(
    ("zh", "zho", "cmn", "cn", "chinese", "mandarin", "中文", "普通话"), "zh"
)
_SWALLOWED_ROW = re.compile(rf"\n[^\n]*(?:{'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w{2,8};")  # Subtitles and scraped transcripts have them.
_PROBLEMS_SHOWN = 20
_BATCH_ROWS = 64


@dataclass
class Problems:
    """The bad rows of a corpus: all are counted, and the first few named."""

    count: int = 0
    shown: list[str] = field(default_factory=list)

    def add(self, place: str, cause: object) -> None:
        self.count += 1
        if len(self.shown) < _PROBLEMS_SHOWN:
            self.shown.append(f"{place}: {cause}")

    def settle(self, good_rows: int, skip_bad_rows: bool) -> None:
        """Raise `ValueError`, or only warn if bad rows may be skipped and some good ones remain."""
        if not self.count:
            return
        more = [f"... and {self.count - len(self.shown)} more"] * (self.count > len(self.shown))
        share, lines = f"{self.count} of {self.count + good_rows} rows", "\n  ".join(["", *self.shown, *more])
        if not skip_bad_rows or not good_rows:
            remedy = "Fix them, or leave them out with --skip_bad_rows" if good_rows else "Fix them"
            raise ValueError(f"{share} cannot be used. {remedy}:{lines}")
        logger.warning("Skipped %s:%s", share, lines)


def load_corpus(
    source: Source | Sequence[Source],
    tags: Sequence[str] = TAGS,
    *,
    check_text: Callable[[str], object] | None = None,
    skip_bad_rows: bool = False,
    unmatched_labels: UnmatchedLabels = "remove",
    split: str = "train",
    audio_column: str | None = None,
    text_column: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """A checked, memory-mapped corpus with `audio`, canonical `text`, `speaker`, `language`, `seconds`, `token_ends`.

    Args:
        source: A table, an audio folder, a hub name or a `Dataset`; or a list of them. `audio_of` reads a row's audio.
        check_text: Raises `ValueError` for text that the model cannot read, which makes its row a bad one.
        skip_bad_rows: Warn of bad rows and leave them out. Otherwise they raise one `ValueError` that lists them.
        unmatched_labels: For a label that is none of `tags`: remove it, skip its row, or make its row a bad one.
    """
    if unmatched_labels not in get_args(UnmatchedLabels):
        raise ValueError(f"unmatched_labels is {unmatched_labels!r}, but must be one of {get_args(UnmatchedLabels)}.")
    chosen = {"audio": audio_column, "text": text_column}
    columns = COLUMNS | {column: (name,) for column, name in chosen.items() if name}
    checker = _Checker(tuple(tags), check_text, unmatched_labels, columns)
    table = _mapped(
        row
        for one in (source if isinstance(source, list | tuple) else [source])
        for name, folder, records in open_source(one, columns, split, encoding)  # type: ignore[arg-type]
        for row in checker.good_rows(name, folder, records)
    )
    checker.warn_of_unmatched()
    checker.problems.settle(len(table), skip_bad_rows)
    if not len(table):
        raise ValueError(f"'{source}' has no rows to use. A corpus needs rows with `audio` and `text`.")
    return Dataset(table, fingerprint=uuid.uuid4().hex)  # Its own fingerprint would read every byte of audio.


def audio_of(row: Mapping[str, Any], sampling_rate: int) -> Waveform:
    """A corpus row's audio, as mono at `sampling_rate`."""
    return read_audio(row["audio"]["bytes"] or row["audio"]["path"], sampling_rate)


@dataclass
class _Checker:
    tags: tuple[str, ...]
    check_text: Callable[[str], object] | None
    policy: UnmatchedLabels
    columns: Mapping[str, Sequence[str]]
    problems: Problems = field(default_factory=Problems)
    unmatched: Counter[str] = field(default_factory=Counter)
    rows_with_unmatched: int = 0

    def good_rows(self, name: str, folder: Path, records: Iterable[Record]) -> Iterator[dict[str, Any]]:
        folder = folder.absolute()
        for record in records:
            try:
                if row := self._checked(record, folder):
                    yield row
            except (ValueError, OSError) as error:
                self.problems.add(f"{name}, {record.place}", error)

    def warn_of_unmatched(self) -> None:
        if self.unmatched and self.policy != "error":
            logger.warning(
                "%d rows have labels that match no tag: %s. %s To train one, add it as a new tag.",
                self.rows_with_unmatched,
                ", ".join(f"[{label}] {count}" for label, count in self.unmatched.most_common()),
                "Those labels were removed, and rows with nothing else skipped."
                if self.policy == "remove"
                else "Those rows were skipped.",
            )

    def _checked(self, record: Record, folder: Path) -> dict[str, Any] | None:
        if record.problem:
            raise ValueError(record.problem)
        values = record.values
        for column in ("audio", "text"):
            if column not in values:
                name = column if column in self.columns[column] else self.columns[column][0]
                raise ValueError(f"`{name}` is missing or empty. The row has: {', '.join(values)}.")
        if (text := self._text(values["text"])) is None:
            return None
        audio, seconds = _audio(values["audio"], folder)
        speaker = values.get("speaker", "")
        language = unicodedata.normalize("NFKC", str(values.get("language", ""))).lower()
        return {
            "audio": audio,
            "text": text,
            "speaker": " ".join(str(speaker).split()).removesuffix(".0" if isinstance(speaker, float) else ""),
            "language": _LANGUAGES.get(re.split(r"[\W_]", language)[0], language) or language_of(text),
            "seconds": seconds,
            "token_ends": _token_ends(values.get("token_ends", [])),
        }

    def _text(self, written: Any) -> str | None:
        if isinstance(written, bool) or not isinstance(written, str | int | float):
            raise ValueError(f"`text` is {str(written)[:40]}, not a string.")
        if _SWALLOWED_ROW.search(written := str(written).encode().decode()):  # Encoding refuses a lone surrogate.
            raise ValueError("`text` runs on into the next row. Close its quotation mark.")
        text, unmatched = match_labels(_ENTITY.sub(lambda entity: html.unescape(entity[0]), written), self.tags)
        self.unmatched.update(unmatched)
        self.rows_with_unmatched += bool(unmatched)
        if unmatched and self.policy == "error":
            raise ValueError(unknown_tag_message(unmatched[0], self.tags))
        has_content = re.search(r"[^\W_]", text)
        if unmatched and (self.policy == "skip_row" or not has_content):
            return None
        if not has_content:
            raise ValueError(f"`text` is {written[:40]!r}, with no word or tag.")
        if self.check_text:
            self.check_text(text)
        return text


def _audio(value: Any, folder: Path) -> tuple[dict[str, Any], float]:
    """Where the audio is, and its length, from a path or from what `datasets` stores."""
    fields = value if isinstance(value, dict) else {"bytes" if isinstance(value, bytes) else "path": value}
    content, name = fields.get("bytes"), fields.get("path")
    if fields.get("array") is not None and fields.get("sampling_rate"):
        soundfile.write(buffer := io.BytesIO(), fields["array"], int(fields["sampling_rate"]), "FLOAT", format="WAV")
        content = buffer.getvalue()
    if isinstance(content, bytes) and content:
        audio: dict[str, Any] = {"bytes": content, "path": str(name) if name else None}
    elif isinstance(name, str):
        places = [folder / os.path.expanduser(spelling) for spelling in (name, name.replace("\\", "/"))]  # noqa: PTH111
        if not (path := next(filter(Path.is_file, places), None)):
            raise FileNotFoundError(f"`audio` names {name!r}, but there is no file at '{places[0]}'.")
        audio = {"bytes": None, "path": str(path)}
    else:
        raise ValueError(f"`audio` is {str(value)[:40]}, not a path.")
    try:
        info = soundfile.info(io.BytesIO(audio["bytes"]) if audio["bytes"] else audio["path"])
    except (soundfile.LibsndfileError, TypeError) as error:
        raise ValueError(f"`audio` ({name or 'bytes'}) is not readable as WAV, FLAC, MP3 or OGG.") from error
    if not info.frames:
        raise ValueError(f"`audio` ({name or 'bytes'}) has no samples.")
    return audio, info.duration


def _token_ends(value: Any) -> list[float]:
    try:
        return [float(second) for second in (json.loads(value) if isinstance(value, str) else value)]
    except (ValueError, TypeError) as error:
        raise ValueError(f"`token_ends` is {str(value)[:40]}, not a list of seconds.") from error


def _mapped(rows: Iterable[dict[str, Any]]) -> pa.Table:
    """The rows in a nameless file, which goes when the table does. /tmp may be memory, so it is in the cache folder."""
    Path(datasets.config.HF_DATASETS_CACHE).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=datasets.config.HF_DATASETS_CACHE) as file:
        with pa.ipc.new_stream(file, SCHEMA) as writer:
            for batch in batched(rows, _BATCH_ROWS):
                writer.write_batch(pa.RecordBatch.from_pylist(batch, SCHEMA))
        file.flush()
        return pa.ipc.open_stream(pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))).read_all()
