"""Mimi's continuous latent, narrowed by a PCA. Only the PCA is stored; Mimi comes by hub id."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import torch
from torch import nn
from transformers import MimiModel
from transformers.models.mimi.modeling_mimi import MimiConv1d, MimiConvTranspose1d, MimiResnetBlock

from .base import Codec
from .streaming import Chain, Conv, Residual, State, Streaming, Upsample, linear

MIMI = "kyutai/mimi"
_WIDTH = 512


class MimiCodec(Codec):
    """`weights` has `mean` `(512,)`, `components` `(latent_dim, 512)` and `scale` `(latent_dim,)`."""

    codec_type = "mimi"
    input_sampling_rate = sampling_rate = 24_000
    frame_rate = 12.5

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, torch.Tensor]) -> None:
        super().__init__({"name_or_path": MIMI, **config}, weights)
        self.latent_dim = len(weights["scale"])

    @classmethod
    def fit(cls, waveforms: Iterable[torch.Tensor], latent_dim: int = 64, name_or_path: str = MIMI) -> Self:
        """Fit the PCA to 1-D waveforms at 24 kHz. A few hundred sentences are enough."""
        config = {"name_or_path": name_or_path}
        full = cls(config, {"mean": torch.zeros(_WIDTH), "components": torch.eye(_WIDTH), "scale": torch.ones(_WIDTH)})
        frames = torch.cat([full.encode(waveform[None])[0] for waveform in waveforms]).double()
        if len(frames) <= latent_dim:
            raise ValueError(f"Fitting the codec needs over {latent_dim / cls.frame_rate:.0f} seconds of audio.")
        variances, components = (part.flip(-1)[..., :latent_dim] for part in torch.linalg.eigh(frames.T.cov()))
        # Half-way to whitening: the strong components still weigh more in the loss, but do not drown the rest.
        scale = variances**0.25 * variances.sqrt().mean().sqrt()
        weights = {"mean": frames.mean(0), "components": components.T, "scale": scale}
        return cls(config, {name: weight.float().contiguous() for name, weight in weights.items()})

    def _load(self) -> Any:
        return MimiModel.from_pretrained(self.config["name_or_path"], dtype=torch.float32).requires_grad_(False)

    def build_encoder(self) -> Streaming:
        mimi = self._load()
        quantizers = (
            mimi.quantizer.semantic_residual_vector_quantizer,
            mimi.quantizer.acoustic_residual_vector_quantizer,
        )
        unquantized: Any = sum(part.output_proj.weight[..., 0] @ part.input_proj.weight[..., 0] for part in quantizers)
        project = self.weights["components"] / self.weights["scale"][:, None]
        return Chain(
            *map(_streaming, mimi.encoder.encoder_seanet.layers),
            _Transformer(mimi.encoder.encoder_transformer),
            _streaming(mimi.encoder.downsample),
            linear(project @ unquantized, -project @ self.weights["mean"]),
        )

    def build_decoder(self) -> Streaming:
        decoder = self._load().decoder
        return Chain(
            linear(self.weights["components"].T * self.weights["scale"], self.weights["mean"]),
            Upsample(torch.diag_embed(decoder.upsample.conv.weight[:, 0].T).permute(1, 2, 0)),
            _Transformer(decoder.decoder_transformer),
            *map(_streaming, decoder.decoder_seanet.layers),
        )


class _Transformer(Streaming):
    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, hidden: torch.Tensor, state: State) -> torch.Tensor:
        output = self.transformer(hidden, cache=state.get(self), use_cache=True)
        state[self] = output.cache
        return output.last_hidden_state


class _Elu(nn.Module):
    """On a CPU, `nn.ELU` takes a sixth of the codec's time: its `expm1` is far slower than `exp`."""

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        curve = hidden.clamp(max=0).exp_().sub_(1)
        return torch.maximum(hidden, curve, out=curve)


def _streaming(layer: Any) -> nn.Module:
    """One of Mimi's convolutional layers in streaming form: its own decoder restarts them at each chunk."""
    match layer:
        case MimiConv1d():
            return Conv(
                layer.conv.weight, layer.conv.bias, layer.conv.stride[0], replicate=layer.pad_mode == "replicate"
            )
        case MimiConvTranspose1d():
            return Upsample(layer.conv.weight, layer.conv.bias)
        case MimiResnetBlock():
            return Residual(*map(_streaming, layer.block))
    return _Elu()
