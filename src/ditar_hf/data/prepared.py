"""The format of a prepared corpus: a folder of Arrow shards of text and codec latents, listed in `prepared.json`."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset, concatenate_datasets
from filelock import FileLock
from safetensors.torch import load_file, save

from ..model.codecs import build_codec
from ..model.codecs.base import Codec
from ..text.language import language_of

FORMAT_VERSION = 1
MANIFEST_NAME = "prepared.json"
CODEC_NAME = "prepared-codec.safetensors"
SHARD_ROWS = 256
LARGEST_STORED_CODEC_BYTES = 16 * 2**20

SCHEMA = pa.schema(
    {
        "text": pa.string(),
        "speaker": pa.string(),
        "language": pa.string(),
        "num_frames": pa.int32(),
        "seconds": pa.float32(),
        "latents": pa.binary(),  # Little-endian float16, `(num_frames, latent_dim)`.
        "token_ends": pa.list_(pa.float32()),
        "audio_key": pa.string(),  # A digest of the audio and the codec, by which `prepare` finds finished work.
    }
)
_SHARD_NAME = re.compile(r"prepared-[0-9a-f]{24}\.arrow")

type Folder = str | os.PathLike[str]


def is_prepared(path: Folder) -> bool:
    return Path(path, MANIFEST_NAME).is_file()


def load_prepared(path: Folder, codec: Codec | None = None) -> Dataset:
    """The rows of a prepared folder, memory-mapped. Raises `ValueError` if they are not `codec`'s latents."""
    shards = _read_manifest(path, codec)["shards"]
    if shards is None:
        raise ValueError(f"Preparing '{path}' was interrupted. Run the same `ditar prepare` command to finish it.")
    if missing := [name for name in shards if not _SHARD_NAME.fullmatch(name) or not Path(path, name).is_file()]:
        raise FileNotFoundError(f"'{path}' lacks its shard {missing[0]}. Run `ditar prepare` again to restore it.")
    parts = [Dataset.from_file(str(Path(path, name).resolve())) for name in shards]
    return concatenate_datasets(parts).remove_columns("audio_key")


def prepared_codec(path: Folder) -> Codec:
    """The codec that made a prepared folder, for training a model from scratch."""
    codec = _read_manifest(path)["codec"]
    if not codec["has_weights"]:
        raise ValueError(f"The codec of '{path}' was too large to store there. Name the checkpoint that it came from.")
    return build_codec(codec["config"], load_file(Path(path, CODEC_NAME)))


def latents_of(row: Mapping[str, Any]) -> torch.Tensor:
    """A prepared row's latents, `(num_frames, latent_dim)` in float32."""
    return torch.from_numpy(np.frombuffer(row["latents"], "<f2").astype(np.float32)).view(int(row["num_frames"]), -1)


def write_prepared(rows: Iterable[Mapping[str, Any]], codec: Codec, output_dir: Folder) -> Dataset:
    """Make a prepared folder from rows with canonical `text` and `latents` of shape `(frames, latent_dim)`.

    `speaker`, `language`, `seconds` and `token_ends` are optional.
    """
    with writing(output_dir, codec) as shards:
        for batch in batched(rows, SHARD_ROWS):
            shards.append(write_shard(output_dir, [pack_row(row, row["latents"], codec) for row in batch]))
    return load_prepared(output_dir)


def pack_row(row: Mapping[str, Any], latents: Any, codec: Codec, audio_key: str = "") -> dict[str, Any]:
    """A row in the shards' schema."""
    latents = torch.as_tensor(latents).detach().cpu().half()
    if latents.ndim != 2 or not len(latents) or latents.shape[1] != codec.latent_dim or not latents.isfinite().all():
        raise ValueError(
            f"The latents of {row['text']!r} have shape {tuple(latents.shape)}, but must be (frames, "
            f"{codec.latent_dim}), with at least one frame, and finite in float16."
        )
    token_ends = row.get("token_ends")
    return {
        "text": row["text"],
        "speaker": row.get("speaker") or "",
        "language": row.get("language") or language_of(row["text"]),
        "num_frames": len(latents),
        "seconds": row.get("seconds") or len(latents) / codec.frame_rate,
        "latents": latents.numpy().astype("<f2").tobytes(),
        "token_ends": [] if token_ends is None else list(token_ends),
        "audio_key": audio_key,
    }


@contextmanager
def writing(output_dir: Folder, codec: Codec) -> Iterator[list[str]]:
    """Lock a folder and give a list to fill with shard names. They replace its contents only if the block ends well."""
    folder = Path(output_dir)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".prepared.lock"):
        if is_prepared(folder):
            _read_manifest(folder, codec)
        else:  # The codec goes first: one that was fitted to this corpus must outlive an interruption.
            _write_manifest(folder, codec, None)
        shards: list[str] = []
        yield shards
        if not shards:
            raise ValueError("There are no rows to prepare.")
        _write_manifest(folder, codec, shards)
        for stale in set(shards_in(folder)) - {folder / name for name in shards}:
            stale.unlink()


def write_shard(folder: Folder, rows: Sequence[Mapping[str, Any]]) -> str:
    """Store packed rows under a name made from their content, inside `writing`."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, SCHEMA) as writer:
        writer.write_table(pa.Table.from_pylist(rows, SCHEMA))
    content = sink.getvalue().to_pybytes()
    path = Path(folder, f"prepared-{hashlib.sha256(content).hexdigest()[:24]}.arrow")
    if not path.is_file() or path.read_bytes() != content:
        _write_whole(path, content)
    return path.name


def shards_in(folder: Folder) -> list[Path]:
    """Every shard in the folder, those of an interrupted run too."""
    return sorted(path for path in Path(folder).iterdir() if _SHARD_NAME.fullmatch(path.name))


def _read_manifest(folder: Folder, codec: Codec | None = None) -> dict[str, Any]:
    if not is_prepared(folder):
        raise FileNotFoundError(f"'{folder}' has no {MANIFEST_NAME}. Make a prepared folder with `ditar prepare`.")
    path = Path(folder, MANIFEST_NAME)
    try:
        manifest = json.loads(path.read_bytes())
        is_newer = manifest["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"'{path}' was not written by `ditar prepare`. Use another folder.") from error
    if is_newer:
        raise ValueError(
            f"'{folder}' has format version {manifest['format_version']}, but this release reads up to "
            f"{FORMAT_VERSION}. Upgrade it, or prepare the corpus again in another folder."
        )
    if codec is not None and manifest["codec"]["fingerprint"] != codec.fingerprint:
        raise ValueError(
            f"'{folder}' holds the latents of another codec ({manifest['codec']['fingerprint']}, not "
            f"{codec.fingerprint}). Run `ditar prepare --model` with this model and another --output_dir."
        )
    return manifest


def _write_manifest(folder: Path, codec: Codec, shards: list[str] | None) -> None:
    has_weights = sum(weight.nbytes for weight in codec.weights.values()) <= LARGEST_STORED_CODEC_BYTES
    if has_weights:
        _write_whole(folder / CODEC_NAME, save({name: weight.contiguous() for name, weight in codec.weights.items()}))
    described = {"fingerprint": codec.fingerprint, "config": codec.config, "has_weights": has_weights}
    manifest = {"format_version": FORMAT_VERSION, "codec": described, "shards": shards}
    _write_whole(folder / MANIFEST_NAME, json.dumps(manifest, indent=1).encode())


def _write_whole(path: Path, content: bytes) -> None:
    """A file appears complete or not at all."""
    partial = path.with_name(".prepared.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
