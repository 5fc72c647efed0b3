"""Our speed beside the makers' `voxcpm` package, on the same random weights at a released size.

Both sides make the same number of patches with 10 solver steps and guidance, and decode them. Each contender runs in
a process of its own, one after another, so that its peak memory is its own. Needs the `test` extra, and
`pip install --no-deps voxcpm==2.0.3`.
"""

import argparse
import importlib.util
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import oracle

from ditar_hf import DiTARForSpeechGeneration, DiTARProcessor, load_pipeline
from ditar_hf.convert import convert_checkpoint
from ditar_hf.model.kernels import PackedLinear, activation_dtype, choose_precision

TEXT = "The ferry leaves before sunrise."
CANDIDATES = 5
TASKS = "generation", "limit", "training"
TRAINING_SECONDS = 4, 3


def seconds_of(work: Callable[[], object], repeats: int, device: str) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def their_speaker(args: argparse.Namespace, setting: str) -> Callable[[int, int], object]:
    dtype = "float32" if "float32" in setting else None
    model = oracle.their_model(args.work_dir / "theirs", dtype=dtype, device=args.device)
    if "compiled" in setting:
        model.optimize()
    return lambda rows, patches: [  # It has no batches.
        model.generate_with_prompt_cache(TEXT, None, min_len=patches, max_len=patches) for _ in range(rows)
    ]


def our_speaker(args: argparse.Namespace, setting: str) -> Callable[[int, int], object]:
    tts = load_pipeline(args.work_dir / "ours", args.device, "auto" if setting == "default" else setting)
    return lambda rows, patches: [
        audio.cpu()
        for audio in tts.model.generate(
            **tts.processor([TEXT] * rows), seed=range(rows), min_patches=patches, max_patches=patches
        ).audio
    ]


def generation(args: argparse.Namespace, side: str, setting: str) -> dict[str, float]:
    start = time.perf_counter()
    speak = (our_speaker if side == "ours" else their_speaker)(args, setting)
    speak(1, 2)
    figures = {"load and first call, s": time.perf_counter() - start}
    if args.device != "cpu":  # Graphs are captured on the first calls of each size.
        speak(1, args.patches), speak(CANDIDATES, args.patches)
    for name, rows, repeats in (("one stream", 1, args.repeats), ("five", CANDIDATES, max(args.repeats // 2, 1))):
        seconds = seconds_of(lambda rows=rows: speak(rows, args.patches), repeats, args.device)
        figures[f"{name}, ms a patch"] = 1000 * seconds / args.patches
    return figures


def limit(args: argparse.Namespace, side: str, setting: str) -> dict[str, float]:
    """The time of our matrix products alone, if each ran at this machine's best bandwidth or arithmetic rate."""
    precision = choose_precision("auto", torch.bfloat16, device := torch.device(args.device))
    weight = torch.randn(4096, 1024, device=device)
    layers = [PackedLinear(weight, None, precision) for _ in range(64)]  # Half a gigabyte, which no cache holds.

    def seconds_per_weight(rows: int) -> float:
        hidden = weight[:rows].to(activation_dtype(precision, device))
        times = (seconds_of(lambda: [layer(hidden) for layer in layers], 1, args.device) for _ in range(5))
        return min(times) / (len(layers) * weight.numel())

    to_read, to_multiply, products = seconds_per_weight(1), seconds_per_weight(256) / 256, []
    pack = PackedLinear.__init__

    def pack_and_count(layer: PackedLinear, weight: torch.Tensor, *options: Any) -> None:
        pack(layer, weight, *options)
        forward, size = layer.forward, weight.numel()
        layer.forward = lambda hidden: products.append((size, hidden[..., 0].numel())) or forward(hidden)

    figures = {"GB/s": 2e-9 / to_read, "GFLOPS": 2e-9 / to_multiply}
    with mock.patch.object(PackedLinear, "__init__", pack_and_count):
        speak = our_speaker(args, setting)
        for name, rows in (("one stream", 1), ("five", CANDIDATES)):
            products.clear()
            speak(rows, args.patches)
            seconds = sum(size * max(to_read, count * to_multiply) for size, count in products)
            figures[f"{name}, ms a patch"] = 1000 * seconds / args.patches
    return figures


def their_loss(args: argparse.Namespace, waveforms: list[torch.Tensor]) -> tuple[Any, Callable[[], torch.Tensor]]:
    """As in their training script, which encodes the audio at every step."""
    model = oracle.their_model(args.work_dir / "theirs", dtype="float32", device=args.device).train()
    vae, folder = model.audio_vae, Path(sys.modules["voxcpm"].__file__).parent
    del model.audio_vae
    spec = importlib.util.spec_from_file_location("packers", folder / "training" / "packers.py")
    spec.loader.exec_module(packers := importlib.util.module_from_spec(spec))
    packer = packers.AudioFeatureProcessingPacker(1, 4096, model.patch_size, 64, vae)
    audio = torch.nn.utils.rnn.pad_sequence(waveforms, True, -100).to(args.device)
    text = torch.tensor([model.text_tokenizer(TEXT)] * len(audio), device=args.device)
    ones = torch.ones(len(audio), dtype=torch.long, device=args.device)
    names = "text_tokens", "text_mask", "audio_feats", "audio_mask", "loss_mask", "position_ids", "labels"

    def loss() -> torch.Tensor:
        batch = packer(audio, text, ones, 0 * ones, [False] * len(audio))
        with torch.autocast("cuda", torch.bfloat16, enabled=audio.is_cuda):
            losses = model(*(batch[name] for name in names))
        return losses["loss/diff"] + losses["loss/stop"]

    return torch.optim.AdamW(model.parameters(), 1e-5), loss


def our_loss(args: argparse.Namespace, waveforms: list[torch.Tensor]) -> tuple[Any, Callable[[], torch.Tensor]]:
    """As in `DiTARTrainer`, with latents that were encoded once."""
    model = (
        DiTARForSpeechGeneration.from_pretrained(args.work_dir / "ours", dtype=torch.float32).to(args.device).train()
    )
    latents = [model.codec.encode(audio[None])[0].unflatten(0, (-1, model.config.patch_size)) for audio in waveforms]
    processor = DiTARProcessor.from_pretrained(args.work_dir / "ours")

    def loss() -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=model.device.type == "cuda"):
            return model(**processor([TEXT] * len(latents), latents=latents).to(args.device)).loss

    return torch.optim.AdamW(model.parameters(), 1e-5, fused=True), loss


def training(args: argparse.Namespace, side: str, setting: str) -> dict[str, float]:
    # 0.16 s is a whole number of patches at 16 kHz.
    waveforms = [0.1 * torch.randn(2560 * round(seconds / 0.16)) for seconds in TRAINING_SECONDS * args.training_pairs]
    optimizer, loss = (our_loss if side == "ours" else their_loss)(args, waveforms)

    def step() -> None:
        loss().backward()
        torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0)
        optimizer.step()
        optimizer.zero_grad()

    step()
    return {"a step, ms": 1000 * seconds_of(step, args.repeats, args.device)}


def measure(task: Callable[..., dict[str, float]], args: argparse.Namespace, *contender: str) -> dict[str, float]:
    figures = task(args, *contender)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return figures | {"peak memory, GB": (peak if args.device == "cpu" else torch.cuda.max_memory_allocated()) / 1e9}


def make_checkpoints(args: argparse.Namespace) -> None:
    if not (args.work_dir / "ours").exists():
        oracle.write_checkpoint(args.work_dir / "theirs", oracle.full_config(args.version))
        convert_checkpoint(str(args.work_dir / "theirs"), args.work_dir / "ours")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work_dir", type=Path, required=True, help="where the checkpoints are made and kept")
    parser.add_argument("--version", default="0.5B", choices=["0.5B", "2"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS)
    parser.add_argument("--patches", type=int, default=24)
    parser.add_argument("--training_pairs", type=int, default=1, help="pairs of a 4 s and a 3 s row in a batch")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    theirs, ours = (
        (["default", "float32"], ["default", "int8"]) if args.device == "cpu" else (["compiled"], ["default"])
    )
    contenders = {
        generation: [*(("voxcpm", setting) for setting in theirs), *(("ours", setting) for setting in ours)],
        limit: [("ours", "default")] if args.device == "cpu" else [],  # A graph's replays would not be counted.
        training: [("voxcpm", "default"), ("ours", "default")],
    }
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        pool.submit(make_checkpoints, args).result()
        for task in (task for task in contenders if task.__name__ in args.tasks):
            for side, setting in contenders[task]:
                figures = pool.submit(measure, task, args, side, setting).result()
                shown = "; ".join(f"{name}: {value:.1f}" for name, value in figures.items())
                print(f"{task.__name__}, {side}, {setting}: {shown}", flush=True)


if __name__ == "__main__":
    main()
