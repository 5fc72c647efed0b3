"""Score a checkpoint, or any system's WAV files, on a file of texts."""

import argparse
from pathlib import Path

from ...evaluation.report import evaluate_folder, evaluate_pipeline
from ...evaluation.summary import LABELS, format_estimate, markdown_table
from ...scoring.recognizer import REPORTING_RECOGNIZER
from ...text.tags import TAGS
from ..options import add_model_arguments, add_speech_arguments, pipeline_from, speech_options
from ..scorer_options import add_scorer_arguments, add_text_arguments, items_from, scorers_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_text_arguments(parser)
    parser.add_argument("--audio_dir", help="score this folder's <utt_id>.wav files instead of a checkpoint's speech")
    add_model_arguments(parser)
    add_speech_arguments(parser)
    add_scorer_arguments(parser, REPORTING_RECOGNIZER)


def run(args: argparse.Namespace) -> None:
    scorers = scorers_from(args)
    if args.audio_dir:
        report = evaluate_folder(args.audio_dir, items_from(args, TAGS), args.output_dir, scorers)
    else:
        tts = pipeline_from(args)
        items = items_from(args, tts.processor.tags)
        report = evaluate_pipeline(tts, items, args.output_dir, scorers, args.batch_size, **speech_options(args))
    groups = report["by_language"] | ({"all": report["overall"]} if len(report["by_language"]) > 1 else {})
    rows = [
        [label, *(format_estimate(group, name) for group in groups.values())]
        for name, label in LABELS.items()
        if name in report["overall"]["figures"]
    ]
    print(markdown_table(["", *groups], rows), *report["notes"], sep="\n")
    print(f"Figures by tag, and every clip: {Path(args.output_dir, 'report.html')}")
