"""Writing a VoxCPM checkpoint as one of ours."""

import json
import logging
import os
import tempfile
from pathlib import Path

import torch
from huggingface_hub import split_torch_state_dict_into_shards
from safetensors.torch import save_file
from tqdm.auto import tqdm
from transformers import GenerationConfig
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME

from ..model.modeling_ditar import DiTARForSpeechGeneration
from .card import model_card
from .lora import Lora, base_of, is_lora
from .networks import NetworkWeights
from .settings import Settings
from .source import CONFIG_NAME, MODEL_NAMES, VAE_NAMES, Source
from .text import TAG_STYLES, read_processor
from .vae import read_codec

DTYPES = "bfloat16", "float16", "float32"
SHARD_SIZE = "400MB"  # One shard is in memory at a time.

logger = logging.getLogger(__name__)


def convert_checkpoint(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    base: str | os.PathLike[str] | None = None,
    tag_style: str | None = None,
    dtype: str | None = None,
) -> Path:
    """Import a VoxCPM checkpoint or LoRA. Raises `ValueError` or `OSError`, and then leaves no `destination`.

    Args:
        source: A folder or hub id.
        destination: A new or empty folder.
        base: The checkpoint that a LoRA adapts, if not the one that its `lora_config.json` names.
        tag_style: How the model was trained to read tags: `"chinese"`, `"voxcpm2"` or `"english"`. By default it
            follows from the checkpoint.
        dtype: What to store the weights as, if not as they are. The codec is always float32.
    """
    for name, value, choices in (("tag_style", tag_style, TAG_STYLES), ("dtype", dtype, DTYPES)):
        if value is not None and value not in choices:
            raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(choices)}.")
    target = Path(destination).resolve()
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise FileExistsError(f"'{destination}' already exists. Name a new or empty folder.")
    checkpoint, adapter = find_sources(os.fspath(source), None if base is None else os.fspath(base))
    settings = Settings.parse(checkpoint.config() or {})
    processor, style = read_processor(checkpoint, settings, tag_style)
    with torch.device("meta"):
        model = DiTARForSpeechGeneration(settings.config)
    lora = Lora(adapter) if adapter else None
    weights = NetworkWeights(model.networks, settings, checkpoint.tensors(*MODEL_NAMES), lora)
    model.set_codec(codec := read_codec(settings, checkpoint.tensors(*VAE_NAMES)))
    card = model_card(checkpoint, adapter, codec.sampling_rate, style.note)
    model.config.dtype = getattr(torch, dtype) if dtype else weights.dtype
    model.config.architectures = [type(model).__name__]
    defaults = {"guidance_scale": 1.0, "noise_scale": 1.0, "num_inference_steps": 10, "min_patches": 4}
    model.generation_config = GenerationConfig(**defaults, prompt_context_patches=3 if settings.is_v2 else 2)

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".converting-", dir=target.parent) as scratch:
        folder = Path(scratch, "checkpoint")  # The scratch folder itself is private to its owner.
        model.config.save_pretrained(folder)
        model.save_companions(folder)
        model.codec = None
        del codec
        processor.save_pretrained(folder)
        (folder / "README.md").write_text(card, encoding="utf-8")
        _write_shards(weights, model.config.dtype, folder)
        folder.replace(target)
    if not tag_style and style is not TAG_STYLES["chinese"]:
        logger.warning("%s For a fine-tune that reads tags another way, use ditar convert --tag_style.", style.note)
    return target


def find_sources(name: str, base: str | None = None) -> tuple[Source, Source | None]:
    """The checkpoint that `name` is or adapts, and `name` itself if it is a LoRA."""
    source = Source(name)
    has_config = source.config() is not None
    checkpoint, lora = (base_of(source, base), source) if is_lora(source) else (source, None)
    if base and not lora:
        raise ValueError(f"A base model was given, but '{name}' holds no LoRA files.")
    if lora or not has_config:
        checkpoint.require(CONFIG_NAME)
    return checkpoint, lora


def _write_shards(weights: NetworkWeights, dtype: torch.dtype, folder: Path) -> None:
    empty = weights.networks.to(dtype).state_dict(prefix="networks.")
    split = split_torch_state_dict_into_shards(empty, max_shard_size=SHARD_SIZE)
    with tqdm(desc="Converting", total=split.metadata["total_size"], unit="B", unit_scale=True, disable=None) as bar:
        for file, names in split.filename_to_tensors.items():
            shard = {}
            for name in names:
                shard[name] = weights.make(name.removeprefix("networks.")).to(dtype)
                bar.update(shard[name].nbytes)
            save_file(shard, folder / file, {"format": "pt"})
    if split.is_sharded:
        index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
        (folder / SAFE_WEIGHTS_INDEX_NAME).write_text(json.dumps(index, indent=2), encoding="utf-8")
