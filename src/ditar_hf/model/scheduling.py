"""Noise schedules and their sampler. Time 1 is noise, time 0 is data, and the network predicts dx/dt."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.schedulers.scheduling_utils import SchedulerMixin, SchedulerOutput

Coefficients = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]


class PatchScheduler(SchedulerMixin, ConfigMixin):  # type: ignore[misc]
    """DDIM along x = α·data + σ·noise, with DiTAR's temperature: the time at which noise enters.

    Sampling starts from `init_noise_sigma * noise`. If that is zero, one later step brings the noise in.
    """

    config: Any
    order = 1
    timesteps: torch.Tensor
    init_noise_sigma = 1.0

    def coefficients(self, time: torch.Tensor) -> Coefficients:
        """α, σ and their derivatives."""
        raise NotImplementedError

    def sample_timesteps(self, shape: tuple[int, ...], generator: torch.Generator | None = None) -> torch.Tensor:
        """Times to train at."""
        raise NotImplementedError

    def grid(self, num_inference_steps: int) -> torch.Tensor:
        """The times that sampling visits, down to 0."""
        return torch.linspace(1, 0, num_inference_steps + 1, dtype=torch.float64)

    def set_timesteps(
        self, num_inference_steps: int, device: torch.device | str | None = None, noise_scale: float = 1.0
    ) -> None:
        grid = self.grid(num_inference_steps)
        entry = int((grid - noise_scale).abs().argmin())
        self.init_noise_sigma = float(entry == 0)
        self.timesteps = grid[:-1].to(device, torch.float32)
        # A step is linear in the sample, the velocity and the noise, so its three factors are worked out once.
        self._factors = {}
        for index, (timestep, (now, then)) in enumerate(zip(self.timesteps.tolist(), pairwise(grid), strict=True)):
            alpha, sigma, d_alpha, d_sigma = self.coefficients(now)
            determinant = alpha * d_sigma - sigma * d_alpha
            data, noise = torch.tensor([[d_sigma, -sigma, 0], [-d_alpha, alpha, 0]]) / determinant
            if index + 1 == entry:
                noise = torch.tensor([0.0, 0.0, 1.0])
            next_alpha, next_sigma, _, _ = self.coefficients(then)
            self._factors[timestep] = (next_alpha * data + next_sigma * noise).tolist()

    def step(
        self,
        model_output: torch.Tensor,
        timestep: float | torch.Tensor,
        sample: torch.Tensor,
        generator: torch.Generator | None = None,
        return_dict: bool = True,
        noise: torch.Tensor | None = None,
    ) -> SchedulerOutput | tuple[torch.Tensor]:
        """Move `sample` to the next time. The step at which noise enters takes `noise`, or draws it."""
        of_sample, of_velocity, of_noise = self._factors[float(timestep)]
        sample = torch.add(of_sample * sample, model_output, alpha=of_velocity)
        if of_noise:
            noise = torch.randn(sample.shape, generator=generator).to(sample) if noise is None else noise
            sample.add_(noise, alpha=of_noise)
        return SchedulerOutput(sample) if return_dict else (sample,)

    def scale_model_input(self, sample: torch.Tensor, timestep: float | torch.Tensor | None = None) -> torch.Tensor:
        return sample

    def add_noise(self, original_samples: torch.Tensor, noise: torch.Tensor, timesteps: torch.Tensor) -> torch.Tensor:
        alpha, sigma, _, _ = self.coefficients(_broadcastable(timesteps, noise))
        return alpha * original_samples + sigma * noise

    def get_velocity(self, sample: torch.Tensor, noise: torch.Tensor, timesteps: torch.Tensor) -> torch.Tensor:
        _, _, d_alpha, d_sigma = self.coefficients(_broadcastable(timesteps, noise))
        return d_alpha * sample + d_sigma * noise


class DiTARScheduler(PatchScheduler):
    """DiTAR's variance-preserving path, α = cos(πt/2) and σ = sin(πt/2), trained at t = U^`time_exponent`."""

    @register_to_config
    def __init__(self, time_exponent: float = 0.7) -> None:
        pass

    def coefficients(self, time: torch.Tensor) -> Coefficients:
        alpha, sigma = torch.cos(math.pi / 2 * time), torch.sin(math.pi / 2 * time)
        return alpha, sigma, -math.pi / 2 * sigma, math.pi / 2 * alpha

    def sample_timesteps(self, shape: tuple[int, ...], generator: torch.Generator | None = None) -> torch.Tensor:
        return torch.rand(shape, generator=generator) ** self.config.time_exponent


class DiTARFlowScheduler(PatchScheduler):
    """A straight flow, α = 1 - t and σ = t, on which DDIM is Euler's method. Training times are logit-normal.

    Args:
        sway: How far the grid leans towards the noisy end.
        idle_share: The share of first steps, at least one, in which time passes but the sample stays (CFG-Zero*).
    """

    @register_to_config
    def __init__(
        self, sway: float = 1.0, idle_share: float = 0.04, logit_mean: float = -0.4, logit_std: float = 1.0
    ) -> None:
        pass

    def coefficients(self, time: torch.Tensor) -> Coefficients:
        return 1 - time, time, -torch.ones_like(time), torch.ones_like(time)

    def sample_timesteps(self, shape: tuple[int, ...], generator: torch.Generator | None = None) -> torch.Tensor:
        return torch.sigmoid(self.config.logit_mean + self.config.logit_std * torch.randn(shape, generator=generator))

    def grid(self, num_inference_steps: int) -> torch.Tensor:
        even = super().grid(num_inference_steps)
        idle = max(1, int(self.config.idle_share * len(even))) if self.config.idle_share else 0
        times = even + self.config.sway * (torch.cos(math.pi / 2 * even) - 1 + even)
        return times[min(idle, num_inference_steps - 1) :]


def build_scheduler(config: Mapping[str, Any]) -> PatchScheduler:
    schedulers = {scheduler.__name__: scheduler for scheduler in (DiTARScheduler, DiTARFlowScheduler)}
    if (name := config.get("_class_name")) not in schedulers:
        raise ValueError(f"There is no scheduler {name!r}. Choose one of {', '.join(schedulers)}.")
    return schedulers[name](**{key: value for key, value in config.items() if not key.startswith("_")})


def _broadcastable(timesteps: torch.Tensor, samples: torch.Tensor) -> torch.Tensor:
    return timesteps.reshape(timesteps.shape + (1,) * (samples.ndim - timesteps.ndim))
