import copy
import math
from unittest.mock import MagicMock

import pytest
import torch
from tiny import VARIANTS, never_stop, tiny_checkpoint
from transformers import AutoModelForTextToWaveform, AutoProcessor

from ditar_hf import TAGS, DiTARConfig, DiTARForSpeechGeneration, Voice, add_tag_tokens, preset
from ditar_hf.model.configuration_ditar import stack
from ditar_hf.model.kernels import PackedLinear
from ditar_hf.model.losses import stop_loss
from ditar_hf.model.stepping import GraphStepper, guide

TEXTS = ["Fine.", "The ferry [laugh] leaves before sunrise.", "Fine."]
FIVE = {"min_patches": 5, "max_patches": 5, "seed": 1}


def close(ours, theirs, tolerance=1e-4):
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("prompted", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
@torch.no_grad()
def test_cached_generation_equals_the_full_forward_pass(variant, prompted):
    model, processor = tiny_checkpoint(variant)
    voice = Voice(torch.randn(3, 2, 8), "Hi.") if prompted else None
    out = model.generate(**processor(TEXTS[1], voice), guidance_scale=1.5, noise_scale=0.6, **FIVE)

    inputs, networks = processor(TEXTS[1], voice, latents=out.latents), model.networks
    close(model(**inputs).stop_logits[0, -6:-1], out.stop_logits[0])
    embeds = networks.embed(inputs.input_ids, inputs.audio_mask, inputs.patches)
    states = networks.read(embeds, inputs.audio_mask, networks.positions(inputs.input_ids))
    condition = networks.condition(*(None if state is None else state[0, -6:-1] for state in states))
    previous = torch.cat([torch.zeros(1, 2, 8), inputs.patches])[-6:-1]
    generator = torch.Generator().manual_seed(1)
    noise = torch.stack([torch.randn(2, 8, generator=generator) for _ in range(5)])
    model.scheduler.set_timesteps(3, noise_scale=0.6)
    patches = model.scheduler.init_noise_sigma * noise
    for timestep in model.scheduler.timesteps:
        time = networks.dit.embed_time(timestep[None], torch.float32)
        branches = (networks.dit(networks.dit.context(h, previous), time, patches) for h in (condition, 0 * condition))
        velocity = guide(*branches, 1.5, model.config.rescale_guidance)
        patches = model.scheduler.step(velocity, timestep, patches, noise=noise).prev_sample
    close(patches, out.latents[0], 1e-3)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_batch_equals_its_rows_alone(variant):
    model, processor = tiny_checkpoint(variant)
    never_stop(model, patches_per_token=0.3)
    voices, seeds = [None, Voice(torch.randn(3, 2, 8), "Hi."), None], [3, 4, 5]
    before = torch.get_rng_state()
    batch = model.generate(**processor(TEXTS, voices), seed=seeds)
    assert torch.equal(before, torch.get_rng_state())
    assert len({len(audio) for audio in batch.audio}) > 1
    for text, voice, seed, audio in zip(TEXTS, voices, seeds, batch.audio, strict=True):
        close(model.generate(**processor(text, voice), seed=seed).audio[0], audio, 1e-3)


def test_the_step_of_cuda_graphs_equals_the_plain_one_and_can_be_reused(monkeypatch):
    """On a CPU, with a replay that runs the step again. Only a GPU can test the capture itself."""
    model, processor = tiny_checkpoint("residual")
    never_stop(model, patches_per_token=0.3)
    batches = [processor(TEXTS), processor(TEXTS[1:] + TEXTS[:1])]
    expected = [model.generate(**inputs, seed=[3, 4, 5]).latents for inputs in batches]

    def graph_stepper(networks, sampling, prompts, capacity):
        if model._engine.graphs:
            (stepper := model._engine.graphs.pop()).load(prompts)
            return stepper
        stepper = GraphStepper(networks, model.config, sampling, prompts, capacity)
        stepper.graph.replay = lambda: torch._foreach_copy_(stepper.outputs, stepper._step())
        return stepper

    for name in ("CUDAGraph", "device", "graph"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr(model, "_stepper", graph_stepper)
    close([model.generate(**inputs, seed=[3, 4, 5]).latents for inputs in batches], expected, 1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("variant", VARIANTS)
def test_cuda_graphs_equal_the_cpu(variant):
    model, processor = tiny_checkpoint(variant)
    calls = [(processor(texts), seed) for texts, seed in ((TEXTS, [3, 4, 5]), (TEXTS[::-1], [6, 7, 8]))]
    expected = [model.generate(**inputs, seed=seed, max_patches=8).audio for inputs, seed in calls]
    model.cuda()
    for (inputs, seed), audio in zip(calls, expected, strict=True):
        close([row.cpu() for row in model.generate(**inputs, seed=seed, max_patches=8).audio], audio, 1e-2)
    assert len(model._engine.graphs) == 1


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_reloaded_model_gives_the_same_audio(variant, tmp_path):
    model, processor = tiny_checkpoint(variant)
    expected = model.generate(**processor(TEXTS), seed=0).audio
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    loaded, reloaded = AutoModelForTextToWaveform.from_pretrained(tmp_path), AutoProcessor.from_pretrained(tmp_path)
    close(loaded.generate(**reloaded(TEXTS), seed=0).audio, expected, 1e-6)
    close(copy.deepcopy(model).generate(**processor(TEXTS), seed=0).audio, expected, 1e-6)


def test_generation_follows_changed_weights():
    model, processor = tiny_checkpoint()
    before = model.generate(**processor("Hi."), **FIVE).latents[0]
    with torch.no_grad():
        model.networks.dit.stack.layers[0].mlp.up_proj.weight.mul_(2)
    assert not torch.allclose(model.generate(**processor("Hi."), **FIVE).latents[0], before, atol=1e-3)


def test_zero_noise_ignores_the_seed():
    model, processor = tiny_checkpoint("residual")
    first, second = model.generate(**processor(["Hi.", "Hi."]), seed=[1, 2], noise_scale=0, max_patches=4).latents
    close(first, second)


@pytest.mark.parametrize(("bias", "reason", "count"), [(-50, "length", 6 * 3 + 10), (50, "early", 3)])
def test_a_stop_head_that_fails_is_bounded_and_flagged(bias, reason, count):
    model, processor = tiny_checkpoint()
    model.generation_config.min_patches_per_token = 2.0
    with torch.no_grad():
        model.networks.stop_head.out_proj.bias[1] = bias
    out = model.generate(**processor("Hi."), seed=0)
    assert (out.finish_reasons, len(out.latents[0])) == ([reason], count)


def test_only_the_last_patch_is_labelled_stop_and_its_loss_trains_the_lm():
    model, processor = tiny_checkpoint()
    inputs = processor(["[laugh]", "Hi."], latents=[torch.randn(3, 2, 8), torch.randn(1, 2, 8)])
    assert inputs.labels.tolist() == [[-100, 0, 0, 1, -100], [-100, -100, -100, 1, -100]]
    scored = inputs.labels >= 0
    stop_loss(model(**inputs).stop_logits[scored], inputs.labels[scored], 3.0, 0.01).backward()
    assert model.networks.lm.layers[0].mlp.up_proj.weight.grad.abs().sum() > 0
    assert stop_loss(torch.zeros(2, 2), torch.tensor([0, 1]), 3.0, 0.01).item() == pytest.approx(4 * math.log(2))


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_loss_reaches_every_weight(variant):
    model, processor = tiny_checkpoint(variant)
    inputs = processor(TEXTS[:2], latents=[torch.randn(4, 2, 8), torch.randn(6, 2, 8)])
    model.train()(**inputs, frame_tokens=torch.ones(10, 2, dtype=torch.long)).loss.backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None or not weight.grad.any()] == []


def test_the_papers_preset_has_its_size_and_trains():
    config = preset("1.5B")
    with torch.device("meta"):
        assert DiTARForSpeechGeneration(config).num_parameters() == pytest.approx(1.5e9, rel=0.03)
    assert config.patch_size == 10
    thin = stack(1, 32, 2, 48)
    model = DiTARForSpeechGeneration(preset("1.5B", encoder_config=thin, lm_config=thin, dit_config=thin))
    inputs = tiny_checkpoint()[1]("Hi.", latents=[torch.randn(2, 10, 64)])
    assert model(**inputs).loss.isfinite()


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 1e-3), ("bfloat16", 1e-2), ("int8", 4e-2)])
def test_packed_kernels_match_the_plain_one(precision, tolerance):
    weight, bias = torch.randn(256, 256) / 16, torch.randn(256)
    hidden = torch.randn(2, 3, 256) * torch.tensor([100.0, 1.0, 1.0])[:, None]
    expected = torch.nn.functional.linear(hidden, weight, bias)
    errors = (PackedLinear(weight, bias, precision)(hidden) - expected).norm(dim=-1) / expected.norm(dim=-1)
    assert errors.max() < tolerance


def test_tags_are_single_tokens_and_new_ones_leave_them_alone():
    model, processor = tiny_checkpoint("nano")
    ids = [processor.encode_text(f"[{tag}]") for tag in TAGS]
    assert len({token for (token,) in ids}) == 16
    (kazoo,) = add_tag_tokens(model, processor, ["[Kazoo]"])
    assert [processor.encode_text(f"[{tag}]") for tag in (*TAGS, "kazoo")] == [*ids, [kazoo]]
    assert model.generate(**processor("Hi [kazoo]"), **FIVE).audio[0].isfinite().all()


@pytest.mark.parametrize(
    "option",
    [{"guidance_scale": -1}, {"noise_scale": math.nan}, {"num_inference_steps": 2.5}, {"seed": -1}, {"steps": 3}],
)
def test_a_bad_option_is_named(option):
    model, processor = tiny_checkpoint()
    with pytest.raises(ValueError, match=next(iter(option))):
        model.generate(**processor("Hi."), **option)


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="format 2"):
        DiTARConfig(format_version=2)
