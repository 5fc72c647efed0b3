"""The flags that choose scorers and a test set, shared by the commands that measure."""

import argparse
from collections.abc import Sequence

from ..evaluation.challenge import Item, read_items
from ..scoring.detector import SHIPPED_DETECTOR
from ..scoring.dnsmos import BUNDLED_DNSMOS, Dnsmos
from ..scoring.judge import API_KEY_VARIABLE, Judge
from ..scoring.recognizer import Recognizer
from ..scoring.selection import IF_INSTALLED, Selector

OFF = "none"


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{number} is too small: give 1 or more")
    return number


def add_text_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("texts", help="a JSON Lines, CSV or TSV file with utt_id and text_with_nvvs, or id and text")
    parser.add_argument("-o", "--output_dir", required=True, help="run again with the same folder to resume")
    parser.add_argument("--max_texts", type=positive, help="use only the first rows")
    parser.add_argument("--batch_size", type=positive, default=8, help="texts to speak at once")


def items_from(args: argparse.Namespace, tags: Sequence[str]) -> list[Item]:
    return read_items(args.texts, tags)[: args.max_texts]


def add_scorer_arguments(parser: argparse.ArgumentParser, recognizer: str) -> None:
    group = parser.add_argument_group("scorers", f"Name '{OFF}' to go without one.")
    group.add_argument("--recognizer", default=recognizer, help="a hub id or folder (default: %(default)s)")
    group.add_argument("--pack", action="store_true", help="let short clips share Whisper's window: much faster")
    group.add_argument("--detector", default=SHIPPED_DETECTOR, help="an AudioSet classifier, or a .safetensors file")
    group.add_argument("--dnsmos", default=IF_INSTALLED, help="an .onnx file or a hub id")
    group.add_argument("--all_windows", action="store_true", help="run DNSMOS as its reference code does: slower")
    group.add_argument("--judge", default=OFF, help="an audio language model: a hub id, or its name at --judge_url")
    group.add_argument("--judge_url", help=f"an OpenAI-compatible endpoint; its key is read from {API_KEY_VARIABLE}")


def scorers_from(args: argparse.Namespace) -> Selector:
    if args.judge_url and args.judge == OFF:
        raise ValueError("--judge_url needs --judge, the name of the model at that endpoint.")
    dnsmos = None if args.dnsmos == OFF else args.dnsmos
    if dnsmos and args.all_windows:
        dnsmos = Dnsmos(BUNDLED_DNSMOS if dnsmos == IF_INSTALLED else dnsmos, all_windows=True)
    return Selector(
        recognizer=None if args.recognizer == OFF else Recognizer(args.recognizer, pack=args.pack, device=args.device),
        detector=None if args.detector == OFF else args.detector,
        dnsmos=dnsmos,
        judge=None if args.judge == OFF else Judge(args.judge, base_url=args.judge_url, device=args.device),
        device=args.device,
    )
