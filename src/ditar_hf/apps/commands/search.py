"""Find a checkpoint's best guidance scale, noise scale and step count on a development set."""

import argparse
from pathlib import Path

from ...evaluation.search import (
    GUIDANCE_SCALES,
    METRICS,
    NOISE_SCALES,
    generation_config_file,
    search,
    search_table,
    write_generation_config,
)
from ...scoring.recognizer import SELECTING_RECOGNIZER
from ..options import add_model_arguments, pipeline_from
from ..scorer_options import add_scorer_arguments, add_text_arguments, items_from, positive, scorers_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_text_arguments(parser)
    add_model_arguments(parser)
    parser.add_argument("--guidance_scales", type=float, nargs="+", default=GUIDANCE_SCALES, metavar="W")
    parser.add_argument("--noise_scales", type=float, nargs="+", default=NOISE_SCALES, metavar="TAU")
    parser.add_argument("--steps", type=positive, nargs="+", help="by default, the checkpoint's")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--voice", help="a recording of the voice to use throughout")
    parser.add_argument("--voice_text", help="what the recording says")
    parser.add_argument("--metric", choices=METRICS, default="objective", help="what picks the best setting")
    parser.add_argument("--write_config", action="store_true", help="save it in --model's generation_config.json")
    add_scorer_arguments(parser, SELECTING_RECOGNIZER)


def run(args: argparse.Namespace) -> None:
    config_file = generation_config_file(args.model) if args.write_config else None
    scorers, tts = scorers_from(args), pipeline_from(args)
    result = search(
        tts,
        items_from(args, tts.processor.tags),
        args.output_dir,
        guidance_scales=args.guidance_scales,
        noise_scales=args.noise_scales,
        steps=args.steps,
        scorers=scorers,
        metric=args.metric,
        batch_size=args.batch_size,
        seed=args.seed,
        voice=args.voice,
        voice_text=args.voice_text,
    )
    print(search_table(result), f"Plot: {Path(args.output_dir, 'search.png')}", sep="\n")
    if config_file:
        write_generation_config(args.model, result["best"])
        print(f"Wrote the best setting to {config_file}")
