"""The flags that several commands share."""

from argparse import ArgumentParser, Namespace
from typing import Any

from ..convert import resolve_checkpoint
from ..model.kernels import PRECISIONS
from ..pipeline import NANO, NVVTextToSpeechPipeline, load_pipeline

_SPEECH_FLAGS: dict[str, dict[str, Any]] = {
    "guidance_scale": {"type": float, "help": "the paper's w; 0 is off (default: the checkpoint's)"},
    "noise_scale": {"type": float, "help": "the paper's tau, from 0 (deterministic) to 1 (default: the checkpoint's)"},
    "num_inference_steps": {"type": int, "help": "solver steps for each patch (default: the checkpoint's)"},
    "seed": {"type": int, "help": "fixes the audio"},
    "voice": {"help": "an audio file or a saved voice"},
    "voice_text": {"help": "what the voice prompt says (default: transcribe it)"},
    "best_of": {"type": int, "help": "keep the best of this many candidates for each sentence"},
    "adaptive": {"action": "store_true", "help": "stop at the first candidate with every word and tag"},
}


def add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model", default=NANO, help="a folder or hub id (default: nano)")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU, if there is one)")
    parser.add_argument("--precision", default="auto", choices=PRECISIONS)


def pipeline_from(args: Namespace) -> NVVTextToSpeechPipeline:
    return load_pipeline(resolve_checkpoint(args.model), args.device, args.precision)


def add_speech_arguments(parser: ArgumentParser) -> None:
    for name, options in _SPEECH_FLAGS.items():
        parser.add_argument(f"--{name}", **options)


def speech_options(args: Namespace) -> dict[str, Any]:
    """The options of the pipeline that were given."""
    return {name: value for name in _SPEECH_FLAGS if (value := getattr(args, name)) is not None and value is not False}
