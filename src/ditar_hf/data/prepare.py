"""Encoding a corpus's audio once, into a prepared folder."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import tqdm

from ..audio.io import read_audio
from ..model.codecs.base import Codec
from ..model.codecs.mimi import MimiCodec
from .corpus import Problems, audio_of
from .prepared import SHARD_ROWS, Folder, latents_of, load_prepared, pack_row, shards_in, write_shard, writing

FIT_ROWS = 200
_FIT_SECONDS_PER_ROW = 20
_ACCELERATOR_BATCH_ROWS = 16


def prepare(
    corpus: Dataset,
    codec: Codec,
    output_dir: Folder,
    *,
    skip_bad_rows: bool = False,
    batch_size: int | None = None,
    shard_rows: int = SHARD_ROWS,
) -> Dataset:
    """Encode a `load_corpus` result into `output_dir`, and return it as `load_prepared` does.

    Audio that the folder already has, from a finished or an interrupted run, is recognised by its content and not
    encoded again. The folder's previous rows stay loadable until the new ones are complete.
    """
    batch_size = batch_size or (1 if codec.device.type == "cpu" else _ACCELERATOR_BATCH_ROWS)
    with writing(output_dir, codec) as shards:
        done, problems = _Finished(output_dir), Problems()
        with tqdm(total=len(corpus), desc="Encoding", unit="row", disable=None) as progress:
            for batch in batched(enumerate(corpus, 1), shard_rows):
                if rows := _packed(dict(batch), codec, done, problems, batch_size, progress):
                    shards.append(write_shard(output_dir, rows))
        problems.settle(len(corpus) - problems.count, skip_bad_rows)
        del done  # Windows cannot delete a stale shard that is still mapped.
    return load_prepared(output_dir)


def fit_codec(corpus: Dataset, latent_dim: int = 64) -> MimiCodec:
    """Mimi with a PCA fitted to rows from all over the corpus."""
    rate = MimiCodec.input_sampling_rate
    rows = (corpus[int(index)] for index in np.linspace(0, len(corpus) - 1, min(FIT_ROWS, len(corpus))).round())
    waveforms = (torch.from_numpy(audio_of(row, rate)[: _FIT_SECONDS_PER_ROW * rate]) for row in rows)
    return MimiCodec.fit(waveforms, latent_dim)


class _Finished:
    """The latents that a folder already has, by `audio_key`."""

    def __init__(self, folder: Folder) -> None:
        self.places: dict[str, tuple[pa.Table, int]] = {}
        for shard in shards_in(folder):
            # A shard that was cut short, by a failed copy say, is made again.
            with suppress(pa.ArrowInvalid, OSError), pa.memory_map(str(shard)) as file:
                table = pa.ipc.open_stream(file).read_all().select(["audio_key", "num_frames", "latents"])
                self.places.update((key, (table, index)) for index, key in enumerate(table["audio_key"].to_pylist()))

    def get(self, key: str) -> torch.Tensor | None:
        if key not in self.places:
            return None
        table, index = self.places[key]
        return latents_of(table.slice(index, 1).to_pylist()[0])


def _packed(
    rows: Mapping[int, Any], codec: Codec, done: _Finished, problems: Problems, batch_size: int, progress: tqdm
) -> list[dict[str, Any]]:
    """One shard's rows, given by number. They are encoded in order of length, so that batches hold little padding."""
    packed = {}
    for numbers in batched(sorted(rows, key=lambda number: rows[number]["seconds"]), batch_size):
        waiting = {}
        for number in numbers:
            audio = rows[number]["audio"]
            try:
                content = audio["bytes"] or Path(audio["path"]).read_bytes()
                key = hashlib.sha256(codec.fingerprint.encode() + content).hexdigest()[:32]
                if (latents := done.get(key)) is None:
                    waiting[number] = key, _waveform(content, codec.input_sampling_rate)
                else:
                    packed[number] = pack_row(rows[number], latents, codec, key)
            except (ValueError, OSError) as error:
                problems.add(f"row {number} ({audio['path'] or rows[number]['text'][:40]})", error)
        encoded = _encode([waveform for _, waveform in waiting.values()], codec) if waiting else []
        for (number, (key, _)), latents in zip(waiting.items(), encoded, strict=True):
            packed[number] = pack_row(rows[number], latents, codec, key)
        progress.update(len(numbers))
    return [packed[number] for number in sorted(packed)]


def _waveform(content: bytes, sampling_rate: int) -> torch.Tensor:
    waveform = torch.from_numpy(read_audio(content, sampling_rate))
    if not len(waveform) or not waveform.isfinite().all():
        raise ValueError("The audio has no samples, or some that are not numbers.")
    return waveform


def _encode(waveforms: Sequence[torch.Tensor], codec: Codec) -> list[torch.Tensor]:
    """The codec is causal, so padding on the right leaves each row's own frames as they would be alone."""
    latents = codec.encode(pad_sequence(list(waveforms), batch_first=True))
    return [row[: -(-len(audio) // codec.input_hop_length)] for row, audio in zip(latents, waveforms, strict=True)]
