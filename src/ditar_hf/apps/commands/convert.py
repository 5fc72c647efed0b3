"""Import a VoxCPM checkpoint, a fine-tune of one, or its LoRA files."""

from argparse import ArgumentParser, Namespace

from ...convert.checkpoint import DTYPES, convert_checkpoint
from ...convert.text import TAG_STYLES


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", help="a folder or hub id, such as openbmb/VoxCPM2")
    parser.add_argument("destination", help="a new or empty folder")
    parser.add_argument("--base", help="the checkpoint that a LoRA adapts (default: the one that it names)")
    parser.add_argument("--tag_style", choices=TAG_STYLES, help="how the model reads tags (default: the checkpoint's)")
    parser.add_argument("--dtype", choices=DTYPES, help="how to store the weights (default: as they are)")


def run(args: Namespace) -> None:
    print(convert_checkpoint(args.source, args.destination, base=args.base, tag_style=args.tag_style, dtype=args.dtype))
