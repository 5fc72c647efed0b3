"""Make training rows for weak tags: by splicing clips, or with a checkpoint or a speech endpoint."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from datasets import Dataset

from ...audio.events import load_clips
from ...audio.io import Waveform
from ...data.augment import augment, weak_tags
from ...data.augment_speech import Synthesis, endpoint_speaker, pipeline_speaker
from ...data.augment_splice import SAMPLING_RATE, Splicing
from ...data.columns import column
from ...text.spellings import tag_named
from ..options import add_model_arguments, add_speech_arguments, pipeline_from, speech_options
from .prepare import add_corpus_arguments, corpus_from, tags_from

API_KEY_VARIABLE = "DITAR_AUGMENT_API_KEY"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--output_dir", required=True, help="run again to resume, or to add other tags or sources")
    parser.add_argument("--tags", nargs="+", help="default: those that are rare or absent in --train_file")
    parser.add_argument("--rows_per_tag", type=int, default=60, help="a third at each position (default: 60)")
    parser.add_argument("--retries", type=int, default=2, help="further attempts at a row (default: 2)")
    parser.add_argument("--sentences", type=Path, help="contexts, one a line (default: the texts of --train_file)")
    parser.add_argument("--voices", nargs="+", help="they take turns: an endpoint's names, or prompts for a checkpoint")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--clips", help="splice these into --train_file: a folder whose metadata.csv has file_name, tag"
    )
    source.add_argument("--base_url", help=f"an OpenAI-compatible endpoint. Its key is read from ${API_KEY_VARIABLE}")
    parser.add_argument("--clips_split", choices=("all", "train", "test"), default="all")
    parser.add_argument("--endpoint_model", default="tts-1", help="the endpoint's model (default: tts-1)")
    parser.add_argument("--spell", nargs="+", default=[], help="the endpoint's own spellings, such as 'laugh=(laughs)'")
    parser.add_argument("--workers", type=int, default=4, help="requests to the endpoint at once (default: 4)")
    add_corpus_arguments(parser, required=False)
    add_model_arguments(parser)
    add_speech_arguments(parser)


def run(args: Namespace) -> None:
    if not args.train_file and (args.clips or not args.sentences or not args.tags):
        raise ValueError("Give --train_file. Without one, a checkpoint or an endpoint needs --sentences and --tags.")
    tts = None if args.clips or args.base_url else pipeline_from(args)
    known = tags_from(args, tts.processor.tags if tts else ())
    corpus = corpus_from(args, known) if args.train_file else None
    voices = args.voices or [args.voice or ("alloy" if args.base_url else "")]
    maker: Splicing | Synthesis
    if args.clips:
        maker = Splicing(corpus, clips := _clips(args, known))
        offered = list(clips)
    elif tts:
        options = speech_options(args)
        speak, offered = pipeline_speaker(tts, **options), list(tts.processor.tags)
        settings = repr((os.fspath(args.model), options))
        maker = Synthesis(speak, Path(args.model).name, _sentences(args, corpus), voices, settings)
    else:
        spellings, offered = _spellings(args.spell, known), list(known)
        speak = endpoint_speaker(
            args.base_url, args.endpoint_model, os.getenv(API_KEY_VARIABLE), spellings, args.retries
        )
        maker = Synthesis(
            speak, args.endpoint_model, _sentences(args, corpus), voices, repr((args.base_url, spellings))
        )
    tags = [tag_named(tag, offered) for tag in args.tags] if args.tags else weak_tags(corpus, offered)
    if not tags:
        raise ValueError(f"None of these tags is rare in the corpus: {', '.join(offered)}. Choose some with --tags.")
    print(f"Making {args.rows_per_tag} rows each of: {', '.join(tags)}.", flush=True)
    workers = args.workers if args.base_url else 1
    done = augment(
        maker, tags, args.output_dir, args.rows_per_tag, seed=args.seed or 0, retries=args.retries, workers=workers
    )
    print(f"{done.made} rows made, {done.reused} already there and {done.failed} failed, in {done.manifest}.")


def _clips(args: Namespace, known: Sequence[str]) -> dict[str, list[Waveform]]:
    try:
        found = load_clips(args.clips, SAMPLING_RATE, args.clips_split)
    except KeyError as error:
        raise ValueError(f"The metadata.csv in '{args.clips}' needs the columns file_name and tag.") from error
    clips: dict[str, list[Waveform]] = {}
    for name, group in found.items():
        clips.setdefault(tag_named(name, known), []).extend(group)
    return clips


def _sentences(args: Namespace, corpus: Dataset | None) -> list[str]:
    if args.sentences:
        return args.sentences.read_text(encoding=args.encoding or "utf-8-sig").splitlines()
    return column(corpus, "text").to_pylist()


def _spellings(items: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    pairs = [item.partition("=") for item in items]
    if bad := [tag for tag, _, spelling in pairs if not spelling]:
        raise ValueError(f"--spell has {bad[0]!r}, but takes a tag and its spelling, such as 'laugh=(laughs)'.")
    return {tag_named(tag, known): spelling for tag, _, spelling in pairs}
