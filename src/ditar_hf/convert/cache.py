"""Converting a checkpoint the first time that it is used."""

import hashlib
import os
from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants

from .checkpoint import convert_checkpoint, find_sources
from .lora import is_lora
from .settings import is_voxcpm
from .source import CONFIG_NAME, LORA_CONFIG_NAME, Source

CONVERSION_VERSION = 1  # Raise it whenever the same source would convert differently.
_SUFFIXES = ".json", ".safetensors", ".bin", ".pth", ".ckpt"


def resolve_checkpoint(name_or_path: str | os.PathLike[str]) -> str:
    """A folder or hub id that our classes load.

    A VoxCPM checkpoint or LoRA is converted once into `$HF_HOME/ditar/converted`, and again if it changes. Anything
    else comes back unchanged.
    """
    source = Source(os.fspath(name_or_path))
    config = source.config()
    if not (is_lora(source) if config is None else is_voxcpm(config)):
        return source.name
    versions = [_version(part) for part in find_sources(source.name) if part]
    digest = hashlib.sha256(repr([CONVERSION_VERSION, versions]).encode()).hexdigest()[:16]
    folder = Path(constants.HF_HOME, "ditar", "converted", f"{Path(source.name).resolve().name[:60]}-{digest}")
    if not folder.is_dir():
        with FileLock(f"{folder}.lock"):  # Every process of a training run gets here at once.
            if not folder.is_dir():
                convert_checkpoint(source.name, folder)
    return str(folder)


def _version(source: Source) -> object:
    if not source.is_local:  # The Hub's cache names a folder after its commit, so no weights are fetched to find it.
        return source.name, source.require(CONFIG_NAME, LORA_CONFIG_NAME).parent.name
    folder = Path(source.name).resolve()
    files = [file for file in sorted(folder.iterdir()) if file.suffix in _SUFFIXES and file.is_file()]
    return str(folder), [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
