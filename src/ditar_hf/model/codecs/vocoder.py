"""A small decoder of Mimi's latents, for the one voice that it was trained on."""

import math
from collections.abc import Mapping

import torch
from torch import nn

from .base import Decoder
from .streaming import Chain, Conv, Residual, State, Streaming
from .synthesizer import KNOTS, Controls, Synthesizer

VOCODER_WEIGHTS_NAME = "vocoder.safetensors"
DELAY_HOPS = 3  # The output trails the latents by this much, which is the network's view ahead.
_STAGES = (1, 256, 3), (4, 192, 3), (2, 128, 1)  # Upsampling, width and blocks, from 12.5 to 100 steps a second.
_RESTING_PITCH_HZ = 200


class Vocoder(Decoder):
    """`weights` are those of a `VocoderNetwork`."""

    def __init__(self, weights: Mapping[str, torch.Tensor], latent_dim: int) -> None:
        super().__init__(weights)
        self.latent_dim = latent_dim

    def build_decoder(self) -> Streaming:
        with torch.device("meta"):  # Drawing initial weights would move the global generator.
            network = VocoderNetwork(self.latent_dim)
        network.synthesizer = Synthesizer()
        network.load_state_dict({name: weight.float() for name, weight in self.weights.items()}, assign=True)
        return network.requires_grad_(False)


class VocoderNetwork(Streaming):
    """`(batch, frames, latent_dim)` at 12.5 frames a second to `(batch, samples, 1)`."""

    def __init__(self, latent_dim: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        width = latent_dim
        for factor, next_width, num_blocks in _STAGES:
            layers += [_conv(width, factor * next_width, 2), nn.Unflatten(2, (factor, next_width)), nn.Flatten(1, 2)]
            width = next_width
            layers += [
                Residual(nn.RMSNorm(width, 1e-6), _conv(width, 2 * width, 3), _Gate(), nn.Linear(width, width))
                for _ in range(num_blocks)
            ]
        self.body = Chain(*layers, nn.RMSNorm(width, 1e-6))
        self.head = nn.Linear(width, 2 + 2 * KNOTS)
        self.synthesizer = Synthesizer()

    def controls(self, latents: torch.Tensor, state: State) -> Controls:
        output = self.head(self.body(latents, state))
        # The offsets and scales put an untrained network near the pitch and level of speech.
        log_pitch = output[..., 0] / 4 + math.log(_RESTING_PITCH_HZ)
        return Controls(log_pitch, output[..., 1], output[..., 2:].unflatten(2, (2, KNOTS)) - 5)

    def forward(self, latents: torch.Tensor, state: State) -> torch.Tensor:
        controls = self.controls(latents, state)
        return self.synthesizer(controls.log_pitch, self.synthesizer.filters(controls), state)[..., None]


class _Gate(nn.Module):
    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        gate, value = hidden.chunk(2, dim=-1)
        return nn.functional.silu(gate) * value


def _conv(in_width: int, out_width: int, kernel: int) -> Conv:
    fresh = nn.Conv1d(in_width, out_width, kernel)
    return Conv(fresh.weight, fresh.bias).requires_grad_()
