"""Finding the rows of a corpus: in a table, a folder, a hub data set or a `Dataset`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from datasets import Dataset, load_dataset, load_from_disk

from .tables import AUDIO_SUFFIXES, TABLE_SUFFIXES, Columns, Record, iter_table, numbered, table_suffix, tidy

AUGMENTED_NAME = "augmented.jsonl"
_TRANSCRIPT_SUFFIXES = (".txt", ".lab", ".normalized.txt")
_BATCH_ROWS = 64

type Source = str | os.PathLike[str] | Dataset
type Part = tuple[str, Path, Iterator[Record]]
"""A name for messages, the folder that relative paths start from, and rows."""


def open_source(source: Source, columns: Columns, split: str, encoding: str | None) -> Iterator[Part]:
    if isinstance(source, Dataset):
        yield "the data set", Path(), _dataset_records(source, columns)
    elif (path := Path(source).expanduser()).is_dir():
        yield from _open_folder(path, columns, split, encoding)
    elif path.exists() or not (hub := _hub_name(source)):
        yield str(source), path.parent, iter_table(path, columns, encoding)
    else:
        try:
            dataset = load_dataset(hub[1], hub[2], split=split)
        except OSError as error:
            raise FileNotFoundError(f"'{source}' is no file or folder, nor a hub data set in reach: {error}") from error
        yield str(source), Path(), _dataset_records(dataset, columns)


def _hub_name(source: str | os.PathLike[str]) -> re.Match[str] | None:
    """`owner/name`, or `owner/name:configuration`."""
    if not isinstance(source, str) or table_suffix(Path(source)) in TABLE_SUFFIXES:
        return None
    return re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?::([\w.-]+))?", source)


def _dataset_records(dataset: Dataset, columns: Columns) -> Iterator[Record]:
    # Arrow batches leave audio undecoded: decoding it in `datasets` would need torchcodec.
    rows = (row for batch in dataset.with_format("arrow").iter(_BATCH_ROWS) for row in batch.to_pylist())
    return tidy(numbered(rows), columns)


def _open_folder(folder: Path, columns: Columns, split: str, encoding: str | None) -> Iterator[Part]:
    if (folder / split).is_dir() and not _manifests(sorted(folder.iterdir()), split):
        folder = folder / split
    if (folder / "dataset_info.json").is_file() and (folder / "state.json").is_file():
        yield str(folder), folder, _dataset_records(load_from_disk(folder), columns)
        return
    if not (tables := _manifests(sorted(folder.iterdir()), split)):
        files = sorted(
            path for path in folder.rglob("*") if not any(part[0] == "." for part in path.relative_to(folder).parts)
        )
        if not (tables := _manifests(files, split) or _parquet_shards(files, split)):
            yield str(folder), folder, tidy(_transcribed_files(folder, files, columns, encoding), columns)
    for table in tables:
        yield str(table), table.parent, iter_table(table, columns, encoding)


def _manifests(files: list[Path], split: str) -> list[Path]:
    """One table from each folder: the split's own if it has one."""
    chosen: dict[Path, Path] = {}
    for stem in (split, "metadata", "annotation", Path(AUGMENTED_NAME).stem):
        for path in files:
            if path.name.lower().partition(".")[0] == stem and table_suffix(path) in TABLE_SUFFIXES:
                chosen.setdefault(path.parent, path)
    return sorted(chosen.values())


def _parquet_shards(files: list[Path], split: str) -> list[Path]:
    shards = [path for path in files if path.suffix == ".parquet"]
    return [path for path in shards if path.name.startswith(split) or path.parent.name == split] or shards


def _transcribed_files(folder: Path, files: list[Path], columns: Columns, encoding: str | None) -> Iterator[Record]:
    """Each audio file with the text file of the same name. A subfolder's name is its speaker."""
    for path in files:
        if path.suffix.lower() not in AUDIO_SUFFIXES:
            continue
        name = path.relative_to(folder)
        transcript = next((file for file in map(path.with_suffix, _TRANSCRIPT_SUFFIXES) if file.is_file()), None)
        if transcript is None:
            yield Record(str(name), problem=f"there is no {path.stem}.txt beside it, and no metadata.csv.")
            continue
        try:
            text = transcript.read_text(encoding=encoding or "utf-8-sig")
        except UnicodeDecodeError:
            yield Record(str(name), problem=f"{transcript.name} is not {encoding or 'UTF-8'} text. Name its encoding.")
            continue
        speaker = name.parts[0] if len(name.parts) > 1 else None
        yield Record(str(name), {columns["audio"][0]: str(name), columns["text"][0]: text, "speaker": speaker})
