"""Save a voice prompt under a name, or list the saved ones."""

from argparse import ArgumentParser, Namespace

from ...pipeline.voices import saved_voices
from ..options import add_model_arguments, pipeline_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--save", nargs=2, metavar=("NAME", "AUDIO"))
    parser.add_argument("--voice_text", help="what the audio says (default: transcribe it)")
    parser.add_argument("--overwrite", action="store_true", help="replace a voice of that name")
    add_model_arguments(parser)


def run(args: Namespace) -> None:
    if args.save:
        pipeline_from(args).save_voice(args.save[0], args.save[1], args.voice_text, args.overwrite)
    print(*saved_voices(), sep="\n")
