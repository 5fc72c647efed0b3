"""Serve a page on which to try the model."""

from argparse import ArgumentParser, Namespace

from ..demo import launch_demo
from ..options import add_model_arguments, pipeline_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, help="(default: the first free one from 7860)")
    add_model_arguments(parser)


def run(args: Namespace) -> None:
    demo = launch_demo(pipeline_from(args), args.port)
    print(f"Open {demo.local_url} and press Ctrl+C here to stop.", flush=True)
    demo.block_thread()
