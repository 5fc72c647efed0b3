import math
import runpy
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ditar_hf import NANO, DiTARForSpeechGeneration
from ditar_hf.audio.io import write_audio
from ditar_hf.data.corpus import load_corpus
from ditar_hf.data.prepare import prepare
from ditar_hf.evaluation.challenge import Item
from ditar_hf.evaluation.synthesis import speak_items
from ditar_hf.model.codecs.synthesizer import HOP, KNOTS, SAMPLING_RATE, Controls, Synthesizer
from ditar_hf.model.codecs.vocoder import Vocoder, VocoderNetwork

SCRIPT = str(Path(__file__).parents[1] / "examples" / "train_vocoder.py")


def steady(hertz, pulse_gain, noise_gain):
    """One second from flat filters."""
    synthesizer, ones = Synthesizer(), torch.ones(1, 102)
    gains = torch.tensor([pulse_gain, noise_gain]).log()[:, None].expand(1, 102, 2, KNOTS)
    controls = Controls(math.log(hertz) * ones, 10 * ones, gains)
    return synthesizer(controls.log_pitch, synthesizer.filters(controls), {})[0, 2 * HOP :]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(75, 700), st.floats(0.01, 1))
def test_pulses_have_their_pitch_and_both_sources_their_gain(hertz, gain):
    pulses = steady(hertz, gain, 1e-9)
    power = torch.fft.rfft(pulses).abs().square()  # A bin is 1 Hz wide.
    assert len(pulses) == SAMPLING_RATE
    assert power[::hertz].sum() > 0.98 * power.sum()
    assert power[hertz].item() == pytest.approx(power[3 * hertz].item(), rel=0.1)
    for audio in (pulses, steady(hertz, 1e-9, gain)):
        assert audio.square().mean().sqrt().item() == pytest.approx(gain, rel=0.03)


def test_a_resonance_rings_after_its_pulse_and_not_before():
    gains = torch.zeros(1, 1, 2, KNOTS)
    gains[..., 20:26] = 3
    response = torch.fft.irfft(Synthesizer().filters(Controls(None, torch.ones(1, 1), gains)))[0, 0, 1].square()
    assert response[: 2 * HOP].sum() > 0.99 * response.sum()


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_chunks_equal_the_whole_and_leave_the_global_generator_alone(sizes):
    torch.manual_seed(0)
    vocoder, latents, state = Vocoder(VocoderNetwork(8).state_dict(), 8), torch.randn(1, sum(sizes), 8), {}
    before = torch.get_rng_state()
    chunks = [vocoder.decode(part, state) for part in latents.split(sizes, dim=1)]
    assert [chunk.shape[1] for chunk in chunks] == [1920 * size for size in sizes]
    torch.testing.assert_close(torch.cat(chunks, dim=1), vocoder.decode(latents), atol=1e-3, rtol=0)
    assert torch.equal(before, torch.get_rng_state())


def test_nano_speaks_without_mimi(nano):
    model = DiTARForSpeechGeneration.from_pretrained(NANO)
    model.codec.config["name_or_path"] = "/no/such/folder"
    (audio,) = model.generate(**nano.processor("Fine."), seed=0).audio
    assert audio.mul_(2).abs().max() > 0.1


def test_it_is_saved_with_the_model_until_training_may_change_the_voice(nano, tmp_path):
    model = DiTARForSpeechGeneration.from_pretrained(NANO)
    spoken = model.generate(**nano.processor("Fine."), seed=0)
    inputs = nano.processor("Fine.", latents=spoken.latents)
    with torch.no_grad():
        model(**inputs)
    model.save_pretrained(tmp_path)
    reloaded = DiTARForSpeechGeneration.from_pretrained(tmp_path)
    assert torch.equal(reloaded.generate(**nano.processor("Fine."), seed=0).audio[0], spoken.audio[0])

    model(**inputs).loss.backward()
    model.save_pretrained(tmp_path)
    assert DiTARForSpeechGeneration.from_pretrained(tmp_path).vocoder is None


def test_an_evaluation_speaks_again_when_the_decoder_changes(nano, tmp_path, monkeypatch):
    before = speak_items(nano, [Item("a", "Fine.")], tmp_path, {})[0].file.read_bytes()
    monkeypatch.setattr(nano.model, "vocoder", None)
    after = speak_items(nano, [Item("a", "Fine.")], tmp_path, {})[0].file.read_bytes()
    assert len(after) == len(before)
    assert after != before


def test_the_training_script_moves_the_pitch_towards_its_corpus(nano, tmp_path, monkeypatch):
    (corpus := tmp_path / "corpus").mkdir()
    write_audio(corpus / "hum.wav", (hum := steady(110, 0.05, 1e-4).repeat(4)).numpy(), SAMPLING_RATE)
    (corpus / "hum.txt").write_text("[hum]")
    prepare(load_corpus(corpus), nano.model.codec, tmp_path / "prepared")
    nano.save_pretrained(folder := tmp_path / "model")
    flags = {"model": folder, "train_file": corpus, "prepared": tmp_path / "prepared", "max_steps": 12, "batch_size": 2}
    monkeypatch.setattr(sys, "argv", [SCRIPT, *(f"--{name}={value}" for name, value in flags.items())])
    runpy.run_path(SCRIPT, run_name="__main__")

    network = DiTARForSpeechGeneration.from_pretrained(folder).vocoder.decoder
    hertz = network.controls(nano.model.codec.encode(hum[None]), {}).log_pitch.exp()
    assert hertz.median().item() == pytest.approx(110, rel=0.2)  # An untrained one rests near 200.
