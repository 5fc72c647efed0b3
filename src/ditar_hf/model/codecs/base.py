"""The interface between the model and a frozen, causal audio codec."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import nn

from ..kernels import Precision, pack
from .streaming import State, Streaming

CODEC_WEIGHTS_NAME = "codec.safetensors"
_ENCODE_CHUNK_FRAMES = 32  # Bounds memory, and keeps the sample-rate layers in the CPU's cache.


class Decoder(ABC):
    """Turns continuous latent frames into audio."""

    def __init__(self, weights: Mapping[str, torch.Tensor]) -> None:
        self.weights = dict(weights)
        self.device = torch.device("cpu")
        self.precision: Precision = "float32"

    @abstractmethod
    def build_decoder(self) -> Streaming:
        """A float32 network from `(batch, frames, latent_dim)` to `(batch, samples, 1)`."""

    @cached_property
    def decoder(self) -> nn.Module:
        return pack(self.build_decoder().to(self.device), self.precision)

    def to(self, device: torch.device | str, precision: Precision = "float32") -> Self:
        """Choose where it runs, and the arithmetic of decoding. Encoding is always float32."""
        if (torch.device(device), precision) != (self.device, self.precision):
            self.device, self.precision = torch.device(device), precision
            vars(self).pop("encoder", None)
            vars(self).pop("decoder", None)
        return self

    def decode(self, latents: torch.Tensor, state: State | None = None) -> torch.Tensor:
        """`(batch, frames, latent_dim)` to `(batch, samples)`. Calls that share a `state` continue one stream."""
        with torch.inference_mode():
            audio = self.decoder(latents.to(self.device, torch.float32), {} if state is None else state)
        return audio[..., 0].clone()  # An ordinary tensor, which callers may change.


class Codec(Decoder):
    """Turns audio into continuous latent frames and back.

    Args:
        config: What `DiTARConfig.codec_config` holds. `codec_type` names the subclass.
        weights: What `codec.safetensors` holds.
    """

    codec_type: ClassVar[str]
    latent_dim: int
    input_sampling_rate: int
    sampling_rate: int
    frame_rate: float

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, torch.Tensor]) -> None:
        super().__init__(weights)
        self.config = {**config, "codec_type": self.codec_type}

    @abstractmethod
    def build_encoder(self) -> Streaming:
        """A float32 network from `(batch, samples, 1)` to `(batch, frames, latent_dim)`."""

    @property
    def input_hop_length(self) -> int:
        return round(self.input_sampling_rate / self.frame_rate)

    @property
    def hop_length(self) -> int:
        return round(self.sampling_rate / self.frame_rate)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for codecs whose latents mean the same."""
        digest = hashlib.sha256(json.dumps(self.config, sort_keys=True).encode())
        for _, weight in sorted(self.weights.items()):
            digest.update(weight.flatten()[:4096].float().numpy().tobytes())
        return digest.hexdigest()[:16]

    @cached_property
    def encoder(self) -> nn.Module:
        return pack(self.build_encoder().to(self.device), "float32")

    @torch.no_grad()
    def encode(self, waveform: torch.Tensor) -> torch.Tensor:
        """`(batch, samples)` at `input_sampling_rate` to `(batch, frames, latent_dim)`, padding the last frame."""
        waveform = nn.functional.pad(waveform, (0, -waveform.shape[1] % self.input_hop_length))
        chunks = waveform.to(self.device, torch.float32)[..., None].split(
            _ENCODE_CHUNK_FRAMES * self.input_hop_length, 1
        )
        state: State = {}
        return torch.cat([self.encoder(chunk, state) for chunk in chunks], dim=1)
