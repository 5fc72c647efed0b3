"""Reading JSONL, JSON, CSV, TSV and Parquet files as people and spreadsheets save them."""

import csv
import gzip
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet")
AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus")
_DELIMITERS = "\t,;|"
_HEADER_WITHIN_LINES = 30
_BATCH_ROWS = 64  # Few, because rows may hold audio.

type Columns = Mapping[str, Sequence[str]]
"""For each column that the caller wants, the names that it may have, best first."""
type _Opener = Callable[[], IO[str]]


@dataclass(frozen=True)
class Record:
    """One row: where it is (`line 3`, `row 2`), and its values or why it has none."""

    place: str
    values: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None


def read_table(
    path: str | os.PathLike[str], columns: Columns | None = None, encoding: str | None = None
) -> list[dict[str, Any]]:
    """The rows of a table, as in `iter_table`. Raises `ValueError` naming the first row that cannot be read."""
    rows = []
    for record in iter_table(path, columns, encoding):
        if record.problem:
            raise ValueError(f"'{path}', {record.place}: {record.problem}")
        rows.append(record.values)
    return rows


def iter_table(
    path: str | os.PathLike[str], columns: Columns | None = None, encoding: str | None = None
) -> Iterator[Record]:
    """The rows of a table, one at a time, without its blank rows and empty cells.

    Column names come in lower case with underscores. `columns` renames them, and finds the header under a title.
    Text is UTF-8, or UTF-16 with a byte order mark, unless `encoding` says otherwise.
    """
    path, columns = Path(path), columns or {}
    if not path.is_file():
        raise FileNotFoundError(f"There is no file at '{path}'.")
    if (suffix := table_suffix(path)) == ".parquet":
        records = _parquet_records(path)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        records = _json_records(path, _opener(path, encoding))
    elif suffix in TABLE_SUFFIXES:
        records = _delimited_records(path, _opener(path, encoding), columns)
    else:
        raise ValueError(f"'{path}' is not a table that can be read. Save it as JSONL, JSON, CSV, TSV or Parquet.")
    try:
        yield from tidy(records, columns)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"'{path}' is not {error.encoding} text: it has {error.object[error.start : error.start + 12]!r}. "
            "Save it as UTF-8, or name its encoding, such as cp1252 or gb18030, with the encoding option."
        ) from error


def table_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def tidy(records: Iterable[Record], columns: Columns) -> Iterator[Record]:
    """Records with regular column names, stripped text and no empty values."""
    for record in records:
        values = {_column_name(name): _cell(value) for name, value in record.values.items()}
        wanted = {
            column: next((values[name] for name in map(_column_name, names) if values.get(name) is not None), None)
            for column, names in columns.items()
        }
        values = {name: value for name, value in (values | wanted).items() if value is not None}
        if values or record.problem:
            yield Record(record.place, values, record.problem)


def numbered(rows: Iterable[Any]) -> Iterator[Record]:
    return (_record(f"row {number}", row) for number, row in enumerate(rows, 1))


@lru_cache(maxsize=1024)
def _column_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name).casefold()).strip("_")


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip() or None
    return None if isinstance(value, float) and value != value else value


def _record(place: str, row: Any) -> Record:
    if isinstance(row, dict):
        return Record(place, row)
    return Record(place, problem=f"it is {str(row)[:40]!r}, not an object with named fields.")


def _opener(path: Path, encoding: str | None) -> _Opener:
    open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with open_file(path, "rb") as file:
        encoding = encoding or json.detect_encoding(file.read(4))
    try:
        "".encode(encoding)
    except LookupError as error:
        raise ValueError(f"There is no text encoding {encoding!r}. Try utf-8, cp1252 or gb18030.") from error
    return partial(open_file, path, "rt", encoding=encoding, newline="")


def _parquet_records(path: Path) -> Iterator[Record]:
    from pyarrow import ArrowInvalid, parquet

    try:
        with parquet.ParquetFile(path) as file:
            yield from numbered(row for batch in file.iter_batches(_BATCH_ROWS) for row in batch.to_pylist())
    except ArrowInvalid as error:
        raise ValueError(f"'{path}' is not readable as Parquet: {error}") from error


def _json_records(path: Path, open_text: _Opener) -> Iterator[Record]:
    with open_text() as file:
        head = list(islice(filter(None, map(str.strip, file)), 2))
        file.seek(0)
        # Either suffix is used for either layout. Only JSONL opens both of its first lines with a brace.
        if len(head) == 2 and head[0][0] == "{" and (head[0][-1] == "}" or head[1][0] == "{"):
            yield from (_json_line(number, line) for number, line in enumerate(file, 1) if line.strip())
        else:
            yield from numbered(row for document in _json_documents(path, file.read()) for row in _rows_in(document))


def _json_line(number: int, line: str) -> Record:
    try:
        return _record(f"line {number}", json.loads(line.strip().lstrip("\ufeff").removesuffix(","), strict=False))
    except json.JSONDecodeError as error:
        return Record(f"line {number}", problem=f"it is not valid JSON ({error.msg} at column {error.colno}).")


def _json_documents(path: Path, text: str) -> Iterator[Any]:
    decoder, start, visible = json.JSONDecoder(strict=False), 0, re.compile(r"\S")
    while found := visible.search(text, start):
        try:
            document, start = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise ValueError(f"'{path}', line {error.lineno}: it is not valid JSON ({error.msg}).") from error
        yield document


def _rows_in(document: Any) -> list[Any]:
    """The rows of a list, a list under a key such as `data`, a table by columns, rows by id, or a single row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values) and not lists:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if all(key.isdigit() for key in values[0]):  # As pandas writes it.
            return [{name: column.get(key) for name, column in document.items()} for key in values[0]]
        return [{"id": key} | row for key, row in document.items()]
    return lists[0] if len(lists) == 1 and "text" not in document else [document]


def _delimited_records(path: Path, open_text: _Opener, columns: Columns) -> Iterator[Record]:
    with open_text() as file:
        skipped, delimiter, header = _find_header(path, list(islice(file, _HEADER_WITHIN_LINES)), columns)
        file.seek(0)
        # Scripts join cells with tabs or bars and quote nothing, so there a quotation mark may be just text.
        is_quoted = delimiter not in "\t|" or _is_well_quoted(islice(file, skipped, None), delimiter)
        file.seek(0)
        reader = _reader(islice(file, skipped, None), delimiter, is_quoted)
        while True:
            place = f"line {skipped + reader.line_num + 1}"
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                yield Record(place, problem=f'its quotation marks do not pair up ({error}). Write a " in a cell as "".')
                continue
            if any(cell.strip() for cell in cells[len(header) :]):
                problem = f"it has {len(cells)} cells for {len(header)} columns. Quote text that holds {delimiter!r}."
                yield Record(place, problem=problem)
            elif len(header) == 1 or list(map(str.strip, cells)) != header:  # Joined files repeat their header.
                yield Record(place, {name: cell for name, cell in zip(header, cells, strict=False) if name})


def _reader(lines: Iterable[str], delimiter: str, is_quoted: bool = True, strict: bool = True) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict)


def _is_well_quoted(lines: Iterable[str], delimiter: str) -> bool:
    try:
        return not any("\n" in cell and delimiter in cell for cells in _reader(lines, delimiter) for cell in cells)
    except csv.Error:
        return False


def _find_header(path: Path, lines: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The number of lines before the data, the delimiter and the column names.

    The header is the first line with the most wanted names or, if none are wanted, with the most cells.
    """
    wanted = {_column_name(name) for names in columns.values() for name in names}
    candidates = [
        (index + 1, delimiter, [cell.strip() for cell in next(_reader([line[:10_000]], delimiter, strict=False))])
        for index, line in enumerate(lines)
        for delimiter in _DELIMITERS
        if line.strip(_DELIMITERS + " \r\n") and not line.lower().startswith("sep=")
    ]
    if not candidates:
        return len(lines), ",", []
    if not wanted:
        candidates = candidates[: len(_DELIMITERS)]

    def rank(candidate: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        return len(wanted.intersection(map(_column_name, candidate[2]))), -candidate[0], len(candidate[2])

    best = max(candidates, key=rank)
    if wanted and not rank(best)[0]:
        return _without_header(path, best[0], lines[best[0] - 1].strip(), columns)
    names = [name for name in map(_column_name, best[2]) if name in wanted or (name and not wanted)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"'{path}' has two columns named {repeated[0]!r}. Rename one.")
    return best


def _without_header(path: Path, number: int, line: str, columns: Columns) -> tuple[int, str, list[str]]:
    """A list of audio files and transcripts needs no header. SMIIP-NV's has the times of its events as a third cell."""
    for delimiter in "\t|":
        cells = line.split(delimiter)
        has_shape = len(cells) == 2 or (len(cells) == 3 and re.match(r"\[\d", cells[2]))
        if {"audio", "text"} <= columns.keys() and has_shape and cells[0].lower().endswith(AUDIO_SUFFIXES):
            return number - 1, delimiter, [columns["audio"][0], columns["text"][0], *[""] * (delimiter == "\t")]
    raise ValueError(
        f"'{path}' needs a header that names its columns ({', '.join(columns)}), but starts {line[:80]!r}."
    )
