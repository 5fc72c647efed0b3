import math

import pytest
import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from hypothesis import given, settings
from hypothesis import strategies as st

from ditar_hf import DiTARFlowScheduler, DiTARScheduler

quick = settings(derandomize=True, deadline=None, max_examples=25)
schedulers = st.sampled_from([DiTARScheduler, DiTARFlowScheduler])


def solve(scheduler, velocity, noise, steps, noise_scale=1.0):
    scheduler.set_timesteps(steps, noise_scale=noise_scale)
    sample = scheduler.init_noise_sigma * noise
    for timestep in scheduler.timesteps:
        sample = scheduler.step(velocity(sample, timestep), timestep, sample, noise=noise).prev_sample
    return sample


@quick
@given(schedulers, st.floats(0.01, 0.99))
def test_the_velocity_is_the_derivative_of_the_path(kind, time):
    data, noise, time = torch.randn(5).double(), torch.randn(5).double(), torch.tensor(time).double()
    slope = (kind().add_noise(data, noise, time + 1e-6) - kind().add_noise(data, noise, time - 1e-6)) / 2e-6
    torch.testing.assert_close(kind().get_velocity(data, noise, time), slope, atol=1e-6, rtol=1e-6)


@quick
@given(st.integers(1, 20), st.floats(0, 1))
def test_standard_normal_data_has_a_closed_form(steps, noise_scale):
    """Its velocity is zero, so each step scales by cos(π/2n), and noise that enters at t is scaled by σ(t)."""
    noise, times = torch.randn(4), torch.linspace(1, 0, steps + 1, dtype=torch.float64)
    entry = int((times - noise_scale).abs().argmin())
    gain = math.sin(math.pi / 2 * times[entry]) * math.cos(math.pi / 2 / steps) ** (steps - entry)
    torch.testing.assert_close(solve(DiTARScheduler(), lambda x, t: 0 * x, noise, steps, noise_scale), gain * noise)


@quick
@given(schedulers, st.integers(1, 12), st.floats(0, 1))
def test_the_exact_velocity_of_one_point_leads_to_it(kind, steps, noise_scale):
    scheduler, point = kind(), torch.randn(4)

    def velocity(sample, time):
        alpha, sigma, _, _ = scheduler.coefficients(time)
        return scheduler.get_velocity(point, (sample - alpha * point) / sigma, time)

    torch.testing.assert_close(solve(scheduler, velocity, torch.randn(4), steps, noise_scale), point, atol=1e-4, rtol=0)


def test_the_flow_is_diffusers_euler():
    ours, theirs, noise = DiTARFlowScheduler(), FlowMatchEulerDiscreteScheduler(), torch.randn(4)
    result = solve(ours, lambda sample, _: sample.sin(), noise, 10)
    assert len(ours.timesteps) == 9
    theirs.set_timesteps(sigmas=ours.timesteps.tolist())
    for timestep in theirs.timesteps:
        noise = theirs.step(noise.sin(), timestep, noise).prev_sample
    torch.testing.assert_close(result, noise)


def test_it_saves_like_any_scheduler(tmp_path):
    DiTARScheduler(time_exponent=0.5).save_pretrained(tmp_path)
    assert DiTARScheduler.from_pretrained(tmp_path).config.time_exponent == pytest.approx(0.5)
