"""The shipped checkpoint, with the real codec and scorers."""

from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import MimiModel

from ditar_hf import NANO, TAGS
from ditar_hf.scoring.base import Utterance
from ditar_hf.scoring.detector import Detector
from ditar_hf.scoring.selection import Selector

SENTENCE = "The ferry leaves before sunrise."


def test_it_fits_in_25_megabytes():
    assert sum(file.stat().st_size for file in Path(NANO).iterdir()) <= 25e6


def test_it_says_the_readmes_words_with_a_sigh_and_a_laugh(nano):
    text = "Well [sigh] here we go again. [laugh]"
    out = nano(text, seed=0)
    (scores,) = Selector(dnsmos=None).score([Utterance(out["audio"], out["sampling_rate"], text)])
    assert scores.transcript.word_errors_without_sounds <= 1
    assert [tag.tag for tag in scores.detection.tags if tag.is_match] == ["sigh", "laugh"]


def test_the_tags_sound(nano):
    texts = [f"It is late [{tag}] go home." for tag in TAGS]
    outputs = nano(texts, seed=0)
    found = Detector()([Utterance(out["audio"], 24_000, text) for out, text in zip(outputs, texts, strict=True)])
    assert sum(detection.missed for detection in found) <= 2


def test_a_batch_and_a_stream_equal_the_text_alone(nano):
    alone = nano(SENTENCE, seed=1)["audio"]
    np.testing.assert_allclose(nano(["Fine.", SENTENCE], seed=1)[1]["audio"], alone, atol=1e-3)
    np.testing.assert_array_equal(np.concatenate([chunk["audio"] for chunk in nano.stream(SENTENCE, seed=1)]), alone)


@pytest.mark.parametrize("text", ["Oops.", "Q", "see you at noon", "[laugh]"])
def test_very_short_text_gives_short_audible_speech(nano, text):
    audio = nano(text, seed=0)["audio"]
    assert 0.15 < len(audio) / 24_000 < 3
    assert np.abs(audio).max() > 0.05


def test_it_continues_its_own_voice_and_refuses_others(nano):
    prompt = nano(SENTENCE, seed=0)
    continued = nano("Good evening.", voice=prompt, voice_text=SENTENCE, seed=0)["audio"]
    assert len(continued) < 0.8 * len(prompt["audio"])
    with pytest.raises(ValueError, match="too small to clone a stranger"):
        nano("Good evening.", voice=(prompt["audio"], 15_000), voice_text=SENTENCE)  # A much deeper voice.


def test_chinese_names_a_checkpoint_that_can_speak_it(nano):
    with pytest.raises(ValueError, match=r"English only.*VoxCPM2"):
        nano("还剩38个座位。")


def test_unknown_words_get_a_pronunciation(nano):
    assert "blorf" not in nano.processor.phonemizer.lexicon
    assert nano.processor.phonemizer("blorf") == "blˈɔːf."


@torch.no_grad()
def test_the_streaming_codec_equals_mimi(nano):
    ours = nano.model.codec
    codec, mimi = type(ours)(ours.config, ours.weights), MimiModel.from_pretrained("kyutai/mimi")
    waveform = torch.from_numpy(nano(f"{SENTENCE} {SENTENCE}", seed=0)["audio"][None, : 35 * 1920])
    hidden = mimi.encoder.encoder_transformer(mimi.encoder.encoder_seanet(waveform[:, None]).mT).last_hidden_state
    quantizers = mimi.quantizer.semantic_residual_vector_quantizer, mimi.quantizer.acoustic_residual_vector_quantizer
    wide = sum(part.output_proj(part.input_proj(mimi.encoder.downsample(hidden.mT))) for part in quantizers).mT
    mean, components, scale = (codec.weights[name] for name in ("mean", "components", "scale"))
    latents = codec.encode(waveform)
    torch.testing.assert_close(latents, (wide - mean) @ components.T / scale, atol=1e-3, rtol=0)

    hidden = mimi.decoder.upsample((latents * scale @ components + mean).mT).mT
    expected = mimi.decoder.decoder_seanet(mimi.decoder.decoder_transformer(hidden).last_hidden_state.mT)[:, 0]
    state = {}
    chunks = [codec.decode(part, state) for part in latents.split(6, dim=1)]
    torch.testing.assert_close(torch.cat(chunks, dim=1), expected, atol=1e-4, rtol=0)
