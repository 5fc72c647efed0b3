"""Making more examples of weak tags, as a corpus that grows from run to run."""

import hashlib
import json
import logging
import os
import re
import zlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Protocol

import numpy as np
from datasets import Dataset
from filelock import FileLock
from tqdm.auto import tqdm

from ..audio.io import Waveform, write_audio
from ..text.language import language_of
from ..text.tags import TAGS
from .columns import tag_labels
from .placement import Position
from .sources import AUGMENTED_NAME

logger = logging.getLogger(__name__)

WEAK_SHARE = 0.25
MOST_FAILURES_IN_A_ROW = 5
_POSITIONS: tuple[Position, ...] = ("initial", "medial", "final")
_FILE_NAME = re.compile(rb"audio/[0-9a-f]{20}\.flac")
_SHORTEST_SECONDS = 0.2


@dataclass(frozen=True)
class Example:
    text: str
    speaker: str
    audio: Waveform
    sampling_rate: int


class Maker(Protocol):
    """A source of examples. `ValueError` means that another attempt may do better; other errors end the run."""

    identity: str
    """Equal for makers that would make the same examples."""

    def __call__(self, tag: str, position: Position, turn: int, rng: np.random.Generator) -> Example:
        """`turn` counts this tag's examples at this position, so that voices and clips can take turns."""


@dataclass(frozen=True)
class Outcome:
    manifest: Path
    made: int
    reused: int
    failed: int


def weak_tags(corpus: Dataset, tags: Sequence[str] = TAGS) -> list[str]:
    """The tags that occur at most a quarter as often as the commonest, or never."""
    labels = tag_labels(corpus)[0]
    counts = dict(zip(labels.names, labels.totals(np.ones(len(corpus))), strict=True))
    return [tag for tag in tags if counts.get(tag, 0) <= WEAK_SHARE * max(counts.values(), default=0)]


def augment(
    maker: Maker,
    tags: Sequence[str],
    output_dir: str | os.PathLike[str],
    rows_per_tag: int = 60,
    *,
    seed: int = 0,
    retries: int = 2,
    workers: int = 1,
) -> Outcome:
    """Add `rows_per_tag` examples of each tag to `output_dir`, a third at each position. Finished ones are kept."""
    for name, value, least in (("rows_per_tag", rows_per_tag, 1), ("retries", retries, 0), ("workers", workers, 1)):
        if value < least:
            raise ValueError(f"{name} is {value}, but must be at least {least}.")
    manifest = Path(output_dir, AUGMENTED_NAME)
    (manifest.parent / "audio").mkdir(parents=True, exist_ok=True)
    jobs = {_file_name(maker, tag, index, seed): (tag, index) for index in range(rows_per_tag) for tag in tags}

    def attempt(name: str) -> Example | ValueError:
        return _make(maker, *jobs[name], seed, retries)

    with FileLock(manifest.with_name(".augmented.lock")), ThreadPoolExecutor(workers) as pool:
        done = _finished(manifest, jobs)
        waiting = [name for name in jobs if name not in done]
        failed = streak = 0
        for names in batched(tqdm(waiting, desc="Augmenting", unit="row", disable=None), workers):
            for name, result in zip(names, pool.map(attempt, names), strict=True):
                if isinstance(result, Example):
                    _store(result, manifest, name)
                    streak = 0
                    continue
                logger.warning("Example %d of [%s] failed: %s", jobs[name][1] + 1, jobs[name][0], result)
                failed, streak = failed + 1, streak + 1
                if streak == min(MOST_FAILURES_IN_A_ROW, len(jobs)):
                    raise ValueError(f"{streak} examples failed in a row; run again to resume. The last: {result}")
    return Outcome(manifest, len(waiting) - failed, len(jobs) - len(waiting), failed)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


def _file_name(maker: Maker, tag: str, index: int, seed: int) -> str:
    return f"audio/{digest(maker.identity, tag, index, seed)}.flac"


def _make(maker: Maker, tag: str, index: int, seed: int, retries: int) -> Example | ValueError:
    rng = np.random.default_rng([seed % 2**64, zlib.crc32(tag.encode()), index])
    turn, position = divmod(index, len(_POSITIONS))
    failure = ValueError()
    for _ in range(retries + 1):
        try:
            example = maker(tag, _POSITIONS[position], turn, rng)
        except ValueError as error:
            failure = error
            continue
        audio = example.audio
        if len(audio) >= _SHORTEST_SECONDS * example.sampling_rate and 1e-3 < np.abs(audio).max() < np.inf:
            return example
        failure = ValueError(f"The audio for {example.text!r} is silent or under {_SHORTEST_SECONDS} seconds long.")
    return failure


def _finished(manifest: Path, names: Iterable[str]) -> set[str]:
    """Which of `names` are done. The lines of those whose audio is gone, and a line that was cut off, are removed."""
    content = manifest.read_bytes() if manifest.is_file() else b""
    lines = [line for line in content.splitlines(keepends=True) if line.endswith((b"\n", b"}"))]
    named = [(line, found[0].decode() if (found := _FILE_NAME.search(line)) else "") for line in lines]
    listed = {name for _, name in named}.intersection(names)
    done = {name for name in listed if (manifest.parent / name).is_file()}
    kept = b"".join(line.rstrip() + b"\n" for line, name in named if name in done or name not in listed)
    if kept != content:
        (partial := manifest.with_name(".augmented.partial")).write_bytes(kept)
        partial.replace(manifest)
    return done


def _store(example: Example, manifest: Path, name: str) -> None:
    """The audio goes first, so that a row is listed only once it is whole."""
    write_audio(manifest.parent / name, example.audio, example.sampling_rate)
    row = {"audio": name, "text": example.text, "speaker": example.speaker, "language": language_of(example.text)}
    with manifest.open("a", encoding="utf-8") as file:
        print(json.dumps(row, ensure_ascii=False), file=file)
