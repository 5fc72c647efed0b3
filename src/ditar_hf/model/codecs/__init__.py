"""The codecs that a checkpoint can name."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from safetensors.torch import load_file

from ..configuration_ditar import DiTARConfig
from ..files import find_file
from .audio_vae import AudioVAECodec
from .base import CODEC_WEIGHTS_NAME, Codec
from .mimi import MimiCodec

CODECS: dict[str, type[Codec]] = {codec.codec_type: codec for codec in (MimiCodec, AudioVAECodec)}


def build_codec(config: Mapping[str, Any], weights: Mapping[str, torch.Tensor]) -> Codec:
    if (name := config.get("codec_type")) not in CODECS:
        raise ValueError(f"There is no codec {name!r}. This version knows {', '.join(CODECS)}.")
    return CODECS[name](config, weights)


def load_codec(source: str | os.PathLike[str], model_config: DiTARConfig | None = None, /, **options: Any) -> Codec:
    """The codec of a checkpoint, without its model."""
    config = (model_config or DiTARConfig.from_pretrained(source, **options)).codec_config
    if not config:
        raise ValueError(f"The checkpoint '{source}' has no codec.")
    return build_codec(config, load_file(find_file(source, CODEC_WEIGHTS_NAME, options)))
