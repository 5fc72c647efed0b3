"""Speech from a pitch and two filters for every 10 ms: one shapes pulses, and one shapes noise."""

import math
from typing import NamedTuple

import torch
from torch import nn

from .streaming import State, WithContext

SAMPLING_RATE = 24_000
HOP = 240
KNOTS = 96
_KNOT_CORNER_HZ = 1500  # Knots are evenly spaced well below it, and logarithmically well above.
_RESPONSE_HOPS = 4  # A window of two hops, and two more in which its filter rings out.


class Controls(NamedTuple):
    """`log_pitch` and the logit `voicing` are `(batch, hops)`. `log_gains` is `(batch, hops, 2, knots)`."""

    log_pitch: torch.Tensor
    voicing: torch.Tensor
    log_gains: torch.Tensor


class Synthesizer(nn.Module):
    """Filters overlapping windows of pulses and of noise. Nothing in it is learned.

    Hop `i` of the filters is heard at the start of hop `i + 1` of the output, and that of the pitch a hop later.
    """

    def __init__(self) -> None:
        super().__init__()
        self.window = nn.Buffer(torch.hann_window(2 * HOP), persistent=False)
        self.ramp = nn.Buffer(torch.arange(1, HOP + 1) / HOP, persistent=False)
        self.minimum_phase = nn.Buffer(_minimum_phase_basis(), persistent=False)
        self.rates, self.sources, self.responses = WithContext(1, True), WithContext(1), WithContext(_RESPONSE_HOPS - 1)

    def filters(self, controls: Controls) -> torch.Tensor:
        """The complex `(batch, hops, 2, bins)` responses. Pulses are shut off where there is no voice."""
        log_magnitude, phase = (controls.log_gains @ self.minimum_phase).chunk(2, dim=-1)
        voiced = torch.sigmoid(3 * controls.voicing.detach() + 3)
        magnitude = log_magnitude.exp() * torch.stack([voiced, torch.ones_like(voiced)], dim=2)[..., None]
        return torch.complex(magnitude * phase.cos(), magnitude * phase.sin())

    def forward(self, log_pitch: torch.Tensor, filters: torch.Tensor, state: State) -> torch.Tensor:
        """`state[self]` may hold a generator for the noise and the phase to start from. By default both are fixed."""
        windows = self.sources.extend(self._excite(log_pitch, state), state)
        windows = torch.cat([windows[:, :-1], windows[:, 1:]], dim=-1) * self.window
        spectra = torch.fft.rfft(windows, _RESPONSE_HOPS * HOP) * filters
        responses = self.responses.extend(torch.fft.irfft(spectra[:, :, 0] + spectra[:, :, 1]), state)
        parts = responses.split(HOP, dim=-1)[::-1]
        return torch.stack([part.narrow(1, age, filters.shape[1]) for age, part in enumerate(parts)]).sum(0).flatten(1)

    def _excite(self, log_pitch: torch.Tensor, state: State) -> torch.Tensor:
        """`(batch, hops, 2, HOP)`: band-limited pulses and white noise, each with a power of 1."""
        generator, start = state.get(self) or (torch.Generator().manual_seed(0), 0.0)
        rates = self.rates.extend(log_pitch.exp()[..., None] / SAMPLING_RATE, state)
        rates = torch.lerp(rates[:, :-1], rates[:, 1:], self.ramp)
        # Whole cycles are dropped at each hop, so that float32 stays exact enough.
        cycles = rates.cumsum(2)
        ends = start + cycles[..., -1:].frac().cumsum(1)
        cycles += ends - cycles[..., -1:]
        state[self] = generator, ends[:, -1:].frac()
        pulses = torch.sinc((cycles - cycles.round()) / rates) * rates.rsqrt()
        noise = (torch.rand(pulses.shape[1:], generator=generator).to(pulses) - 0.5) * math.sqrt(12)
        return torch.stack([pulses, noise.expand_as(pulses)], dim=2)


def _minimum_phase_basis() -> torch.Tensor:
    """`(knots, 2 * bins)`: the log magnitude, then the phase, that each knot adds to a causal filter."""
    size = _RESPONSE_HOPS * HOP
    places = torch.log1p(torch.fft.rfftfreq(size, 1 / SAMPLING_RATE) / _KNOT_CORNER_HZ)
    triangles = (1 - (places / places[-1] * (KNOTS - 1) - torch.arange(KNOTS)[:, None]).abs()).clamp(min=0)
    cepstrum = torch.fft.irfft(triangles)[:, : size // 2 + 1]
    cepstrum[:, 1:-1] *= 2
    return torch.cat([triangles, torch.fft.rfft(cepstrum, size).imag], dim=1)
