"""Check a corpus, encode its audio for training, and report what it holds. Run it again to resume."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any, get_args

import torch
from datasets import Dataset
from transformers.hf_argparser import string_to_bool

from ...data.corpus import UnmatchedLabels, load_corpus
from ...data.prepare import fit_codec, prepare
from ...data.prepared import is_prepared, prepared_codec
from ...data.rebalance import RebalanceOptions, rebalance
from ...data.report import corpus_report, format_report, save_report
from ...model.codecs import load_codec
from ...model.codecs.base import Codec
from ...model.processing_ditar import DiTARProcessor
from ...pipeline import NANO
from ...text.tags import TAGS


def add_arguments(parser: ArgumentParser) -> None:
    add_corpus_arguments(parser, required=True)
    parser.add_argument("--output_dir", required=True)
    codec = parser.add_mutually_exclusive_group()
    codec.add_argument("--model", help="the checkpoint whose codec to use (default: nano)")
    codec.add_argument("--fit_codec", action="store_true", help="fit a new Mimi codec, for training from scratch")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU, if there is one)")
    parser.add_argument("--report_only", action="store_true", help="check and report, but encode nothing")
    group = parser.add_argument_group("rebalancing", "These change only the report. Training takes the same flags.")
    defaults = asdict(RebalanceOptions())
    kinds: dict[type, dict[str, Any]] = {
        bool: {"type": string_to_bool, "metavar": "true|false"},
        list: {"nargs": "+"},
        int: {"type": int},
    }
    for option in fields(RebalanceOptions):
        kind = kinds.get(type(default := defaults[option.name]), {"type": float})
        group.add_argument(f"--{option.name}", default=default, help=option.metadata["help"], **kind)


def run(args: Namespace) -> None:
    options = RebalanceOptions(**{option.name: getattr(args, option.name) for option in fields(RebalanceOptions)})
    tags = tags_from(args, DiTARProcessor.from_pretrained(args.model).tags if args.model else ())
    corpus = corpus_from(args, tags)
    report = corpus_report(corpus, rebalance(corpus, options), tags)
    print(format_report(report), flush=True)
    save_report(report, args.output_dir)
    if not args.report_only:
        prepared = prepare(corpus, _codec(args, corpus), args.output_dir, skip_bad_rows=args.skip_bad_rows)
        print(f"\nPrepared {len(prepared):,} rows in {args.output_dir}. Give that folder as --train_file to train.")


def add_corpus_arguments(parser: ArgumentParser, required: bool) -> None:
    group = parser.add_argument_group("corpus")
    group.add_argument("--train_file", nargs="+", required=required, help="tables, audio folders or hub data sets")
    group.add_argument("--split", default="train", help="of a folder or hub data set (default: train)")
    group.add_argument("--audio_column", help="if it has none of the usual names")
    group.add_argument("--text_column", help="if it has none of the usual names")
    group.add_argument("--encoding", help="of text files that are not Unicode, such as cp1252 or gb18030")
    group.add_argument("--new_tags", nargs="+", default=[], help="tags of your own, beside the 16")
    group.add_argument("--skip_bad_rows", action="store_true", help="leave them out instead of stopping")
    group.add_argument(
        "--unmatched_labels", choices=get_args(UnmatchedLabels), default="remove", help="labels that match no tag"
    )


def tags_from(args: Namespace, known: Sequence[str] = ()) -> tuple[str, ...]:
    new = [" ".join(tag.strip("[]").split()) for tag in args.new_tags]
    if bad := [tag for tag in new if not tag.replace(" ", "").replace("_", "").replace("-", "").isalnum()]:
        raise ValueError(f"--new_tags has {bad[0]!r}, but a tag is words of letters and digits, such as kazoo.")
    return tuple(dict.fromkeys([*TAGS, *known, *new]))


def corpus_from(args: Namespace, tags: Sequence[str]) -> Dataset:
    names = ("split", "audio_column", "text_column", "encoding", "skip_bad_rows", "unmatched_labels")
    return load_corpus(args.train_file, tags, **{name: getattr(args, name) for name in names})


def _codec(args: Namespace, corpus: Dataset) -> Codec:
    if not args.fit_codec:
        codec = load_codec(args.model or NANO)
    elif is_prepared(args.output_dir):  # A second fit could differ from the first, and so void the finished shards.
        print(f"\nKeeping the codec that {args.output_dir} has. To fit a new one, use another --output_dir.")
        codec = prepared_codec(args.output_dir)
    else:
        codec = fit_codec(corpus)
    try:
        device = torch.empty(0, device=args.device or torch.accelerator.current_accelerator(True) or "cpu").device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"--device is {args.device!r}, which this machine lacks. Try cpu.") from error
    return codec.to(device)
