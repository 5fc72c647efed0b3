"""VoxCPM's AudioVAE: a causal DAC-style network with depthwise convolutions and Snake activations."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from .base import Codec
from .streaming import Chain, Conv, DepthwiseConv, Residual, State, Streaming, Upsample

DILATIONS = (1, 3, 9)
_TILE_VALUES = 2**19  # Two megabytes: a tile and its temporaries stay in the CPU's cache through all three units.
_FEWEST_TILE_STEPS = 256  # Each tile reads the weights and copies the left context again.


class AudioVAECodec(Codec):
    """`weights` are float32, with weight norm folded in.

    `config` has `input_sampling_rate`, `sampling_rate`, `encoder_strides`, `decoder_strides`, and `encoder_padding`,
    the left padding of each strided convolution.
    """

    codec_type = "audio_vae"

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, torch.Tensor]) -> None:
        super().__init__(config, weights)
        self.latent_dim = len(weights["encoder.output.bias"])
        self.input_sampling_rate, self.sampling_rate = config["input_sampling_rate"], config["sampling_rate"]
        self.frame_rate = self.input_sampling_rate / math.prod(config["encoder_strides"])

    def build_encoder(self) -> Streaming:
        layers: list[nn.Module] = [Conv(*self._conv("encoder.input"))]
        for index, stride in enumerate(self.config["encoder_strides"]):
            alpha = self._alpha(f"encoder.{index}.snake")
            layers += [
                self._units(f"encoder.{index}"),
                Snake(gain=alpha, output_gain=1 / alpha),
                Conv(*self._conv(f"encoder.{index}.resample"), stride, self.config["encoder_padding"][index]),
            ]
        return Chain(*layers, Conv(*self._conv("encoder.output")))

    def build_decoder(self) -> Streaming:
        layers: list[nn.Module] = [DepthwiseConv(*self._conv("decoder.input")), Conv(*self._conv("decoder.widen"))]
        for index in range(len(self.config["decoder_strides"])):
            alpha = self._alpha(f"decoder.{index}.snake")
            scale, shift = (self.weights[f"decoder.{index}.{name}"] for name in ("scale", "shift"))
            layers += [
                Snake(alpha * scale, alpha * shift, 1 / alpha),
                Upsample(*self._conv(f"decoder.{index}.resample")),
                self._units(f"decoder.{index}"),
            ]
        # As a depthwise convolution and a sum, the last layer needs no sevenfold copy of its input.
        alpha, (weight, bias) = self._alpha("decoder.snake"), self._conv("decoder.output")
        taps = DepthwiseConv(weight.transpose(0, 1) / alpha[:, None, None], bias.repeat(len(alpha)) / len(alpha))
        return Chain(*layers, Tiled(Snake(gain=alpha), taps, _MixDown()))

    def _conv(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def _alpha(self, name: str) -> torch.Tensor:
        return self.weights[f"{name}.alpha"] + 1e-9

    def _units(self, stage: str) -> Streaming:
        return Tiled(*(self._unit(f"{stage}.units.{index}", dilation) for index, dilation in enumerate(DILATIONS)))

    def _unit(self, name: str, dilation: int) -> Streaming:
        """The depthwise weights absorb the gains beside them. The pointwise ones may be float16, so they do not."""
        first, second = self._alpha(f"{name}.first_snake"), self._alpha(f"{name}.second_snake")
        weight, bias = self._conv(f"{name}.depthwise")
        return Residual(
            Snake(gain=first),
            DepthwiseConv(weight * (second / first)[:, None, None], bias * second, dilation),
            Snake(output_gain=1 / second),
            Conv(*self._conv(f"{name}.pointwise")),
        )


class Snake(nn.Module):
    """x + sin²(αx)/α is (u + sin²u)/α with u = αx, so a neighbour can take over either gain and save a pass.

    Without `gain`, the input is overwritten.
    """

    def __init__(
        self,
        gain: torch.Tensor | None = None,
        shift: torch.Tensor | None = None,
        output_gain: torch.Tensor | None = None,
    ) -> None:
        super().__init__()
        self.gain, self.shift, self.output_gain = (
            None if values is None else nn.Buffer(values) for values in (gain, shift, output_gain)
        )

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        if self.gain is not None:
            hidden = hidden * self.gain if self.shift is None else torch.addcmul(self.shift, hidden, self.gain)
        wave = hidden.sin()
        hidden.addcmul_(wave, wave)
        return hidden if self.output_gain is None else hidden.mul_(self.output_gain)


class Tiled(Chain):
    """On a CPU, takes each short stretch of the input through all the layers before it starts the next."""

    def forward(self, hidden: torch.Tensor, state: State) -> torch.Tensor:
        count = hidden.shape[1] // max(_TILE_VALUES // hidden[:, 0].numel(), _FEWEST_TILE_STEPS)
        if count < 2 or not hidden.is_cpu:
            return super().forward(hidden, state)
        return torch.cat([Chain.forward(self, tile, state) for tile in hidden.chunk(count, dim=1)], dim=1)


class _MixDown(nn.Module):
    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return hidden.sum(-1, keepdim=True).tanh_()
