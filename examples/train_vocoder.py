"""Train the fast decoder of a checkpoint whose codec is Mimi, on the corpus of its voice. Run it again to resume.

python examples/train_vocoder.py --model run --train_file corpus.jsonl --prepared prepared --max_steps 600

It needs the `teacher` extra, for Praat's pitch tracker, and holds the corpus in memory: 0.2 GB for each hour.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import parselmouth
import torch
from safetensors.torch import load_file
from tqdm import tqdm

from ditar_hf import DiTARForSpeechGeneration
from ditar_hf.audio.io import Waveform, to_pcm16
from ditar_hf.data.corpus import audio_of, load_corpus
from ditar_hf.data.prepared import latents_of, load_prepared
from ditar_hf.model.codecs.mimi import MimiCodec
from ditar_hf.model.codecs.synthesizer import HOP, SAMPLING_RATE
from ditar_hf.model.codecs.vocoder import DELAY_HOPS, VOCODER_WEIGHTS_NAME, Vocoder, VocoderNetwork
from ditar_hf.training.optimizer import MuonWithAdamW

CROP_FRAMES = 20
LATENT_NOISE = 0.3  # Generated latents are never quite the encoder's.
RESOLUTIONS = (1024, 256), (256, 96)  # Window and hop: one tells harmonics apart, and one follows onsets.
PIPER_HUM_HZ = 22_050 / 256  # Piper's pauses hum faintly at its frame rate, which is no voice.
NOISE_WEIGHT = 0.05
SAVE_STEPS = 100


@dataclass
class Recordings:
    """All rows end to end: 16-bit samples, latent frames, and what `track_pitch` finds for each hop."""

    audio: torch.Tensor
    latents: torch.Tensor
    log_pitch: torch.Tensor
    voiced: torch.Tensor
    roughness: torch.Tensor


def track_pitch(audio: Waveform) -> list[np.ndarray]:
    """The log pitch, bridged where there is no voice; and from 0 to 1, the voicing and how rough the voice is."""
    margin = 0.05
    pitch = parselmouth.Sound(np.pad(audio, round(margin * SAMPLING_RATE)), SAMPLING_RATE).to_pitch_ac(
        HOP / SAMPLING_RATE, pitch_ceiling=700, silence_threshold=0.02, voicing_threshold=0.35, voiced_unvoiced_cost=0.2
    )
    times, hertz = pitch.xs() - margin, pitch.selected_array["frequency"]
    voiced, hops = (hertz > 0) & (abs(hertz - PIPER_HUM_HZ) > 1.5), np.arange(0, len(audio), HOP) / SAMPLING_RATE
    bridged = np.interp(hops, times[voiced], hertz[voiced]) if voiced.any() else np.full(len(hops), 200)
    roughness = voiced * np.interp(pitch.selected_array["strength"], [0.8, 0.95], [1, 0])
    tracks = np.log(bridged), np.interp(hops, times, voiced), np.interp(hops, times, roughness)
    return [track.astype(np.float32) for track in tracks]


def load_recordings(args: argparse.Namespace, codec: MimiCodec) -> Recordings:
    corpus, prepared, rows = load_corpus(args.train_file), load_prepared(args.prepared, codec), []
    if list(corpus["text"]) != list(prepared["text"]):
        raise SystemExit(f"{args.prepared} was not prepared from the rows of {' '.join(args.train_file)}.")
    if sum(prepared["num_frames"]) < 2 * CROP_FRAMES:
        raise SystemExit(f"The corpus is under {2 * CROP_FRAMES / codec.frame_rate} s long. Give minutes of it.")
    for row, encoded in zip(tqdm(corpus, "Tracking pitch", disable=None), prepared, strict=True):
        audio, latents = audio_of(row, SAMPLING_RATE), latents_of(encoded)
        audio = np.pad(audio, (0, len(latents) * codec.hop_length - len(audio)))
        rows.append([torch.as_tensor(part) for part in (to_pcm16(audio), latents, *track_pitch(audio))])
    return Recordings(*map(torch.cat, zip(*rows, strict=True)))


def spectral_loss(
    wanted: torch.Tensor, takes: list[torch.Tensor], roughness: torch.Tensor, size: int, hop: int
) -> torch.Tensor:
    """The distance of two takes' compressed spectra from the recording's. Low frequencies count more.

    Distance alone prefers pulses to noise, since they never err by chance, and turns a breathy laugh into a buzz. So
    where the voice is rough, the takes also gain by differing: the spectral energy distance of arXiv 2008.01160.
    """
    window, weights = torch.hann_window(size), 1 / (torch.fft.rfftfreq(size, 1 / SAMPLING_RATE) + 1500)

    def loudness(audio: torch.Tensor) -> torch.Tensor:
        spectrum = torch.view_as_real(torch.fft.rfft(audio.unfold(1, size, hop) * (window / window.norm())))
        return (0.15 * (spectrum.square().sum(-1) + 1e-9).log()).exp() * (weights / weights.sum())

    real, first, second = map(loudness, (wanted, *takes))
    misses, variety = ((first - real).abs() + (second - real).abs()).sum(-1), (first - second).abs().sum(-1)
    return (misses - roughness.unfold(1, size, hop).mean(-1) * variety).mean() / 2


def losses(vocoder: VocoderNetwork, recordings: Recordings, batch_size: int) -> dict[str, torch.Tensor]:
    """The filters learn on the true pitch, so that their harmonics meet those of the recording."""
    starts = torch.randint(1, len(recordings.latents) - CROP_FRAMES, (batch_size,))

    def crops(track: torch.Tensor, lag: int = 0) -> torch.Tensor:
        rate = len(track) // len(recordings.latents)
        return track[(starts * rate - lag)[:, None] + torch.arange(CROP_FRAMES * rate)]

    latents, log_pitch = crops(recordings.latents), crops(recordings.log_pitch, DELAY_HOPS - 2)
    controls = vocoder.controls(latents + LATENT_NOISE * torch.rand(batch_size, 1, 1) * torch.randn_like(latents), {})
    synthesizer, settled = vocoder.synthesizer, (..., slice((DELAY_HOPS + 1) * HOP, None))
    filters, phases = synthesizer.filters(controls), torch.rand(2, batch_size, 1, 1)
    takes = [synthesizer(log_pitch, filters, {synthesizer: (torch.default_generator, one)})[settled] for one in phases]
    wanted = crops(recordings.audio, DELAY_HOPS * HOP)[settled] / 32768
    roughness = crops(recordings.roughness, DELAY_HOPS).repeat_interleave(HOP, 1)[settled]
    pitch_weights, voiced = crops(recordings.voiced, DELAY_HOPS - 2) + 0.1, crops(recordings.voiced, DELAY_HOPS - 1)
    # Noise that is far below the pulses gets no gradient from the spectrum, so a rough voice lifts it directly.
    lead = (controls.log_gains[:, :, 0] - controls.log_gains[:, :, 1] - 0.5).relu().mean(-1)
    return {
        "noise": NOISE_WEIGHT * (lead * crops(recordings.roughness, DELAY_HOPS - 1) ** 4).mean(),
        "spectrum": 10 * sum(spectral_loss(wanted, takes, roughness, *one) for one in RESOLUTIONS),
        "pitch": 2 * ((controls.log_pitch - log_pitch).abs() * pitch_weights).mean(),
        "voicing": 0.2 * torch.nn.functional.binary_cross_entropy_with_logits(controls.voicing, voiced),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=Path, required=True, help="the checkpoint folder that gets the vocoder")
    parser.add_argument("--train_file", nargs="+", required=True, help="the corpus, as `ditar prepare` took it")
    parser.add_argument("--prepared", type=Path, required=True, help="the folder that `ditar prepare` made of it")
    parser.add_argument("--start_from", type=Path, help=f"another checkpoint's {VOCODER_WEIGHTS_NAME}")
    parser.add_argument("--max_steps", type=int, default=2400)
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--learning_rate", type=float, default=4e-3)
    args = parser.parse_args()
    if not args.model.is_dir():
        raise SystemExit(f"{args.model} is not a folder. The vocoder is written into the checkpoint.")
    model = DiTARForSpeechGeneration.from_pretrained(args.model)
    if not isinstance(codec := model.codec, MimiCodec):
        raise SystemExit(f"The codec of {args.model} is not Mimi.")

    torch.manual_seed(0)
    recordings, vocoder, first_step = load_recordings(args, codec), VocoderNetwork(codec.latent_dim), 0
    optimizer = MuonWithAdamW(vocoder, args.learning_rate, weight_decay=0.02)
    if (progress := args.model / "vocoder-progress.pt").exists():
        first_step, weights, moments = torch.load(progress)
        vocoder.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    elif args.start_from:
        vocoder.load_state_dict(load_file(args.start_from))
    for step in range(first_step + 1, args.max_steps + 1):
        torch.manual_seed(step)
        for group in optimizer.param_groups:
            group["lr"] = args.learning_rate * min(step / 20, 1, (1 - (step - 1) / args.max_steps) / 0.7)
        terms = losses(vocoder, recordings, args.batch_size)
        sum(terms.values()).backward()
        torch.nn.utils.clip_grad_norm_(vocoder.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step % SAVE_STEPS == 0:
            print(f"Step {step}:", ", ".join(f"{name} {term.item():.4f}" for name, term in terms.items()), flush=True)
            torch.save((step, vocoder.state_dict(), optimizer.state_dict()), partial := progress.with_suffix(".part"))
            partial.replace(progress)
    model.vocoder = Vocoder(vocoder.half().state_dict(), codec.latent_dim)
    model.save_companions(args.model)
    progress.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
