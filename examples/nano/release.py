"""Save a trained nano as it ships: in float16, with the decoding that suits it."""

import argparse

from transformers import GenerationConfig

from ditar_hf import load_pipeline

DECODING = {"guidance_scale": 1.0, "noise_scale": 0.5, "num_inference_steps": 2}
# The teacher's sentences take about 0.4 patches a token. These bounds catch speech far from that.
LENGTHS = {"min_patches_per_token": 0.15, "max_patches_per_token": 0.8}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("output_dir")
    args = parser.parse_args()

    tts = load_pipeline(args.checkpoint, "cpu")
    tts.model.half().generation_config = GenerationConfig(**DECODING, **LENGTHS)
    tts.save_pretrained(args.output_dir)


if __name__ == "__main__":
    main()
