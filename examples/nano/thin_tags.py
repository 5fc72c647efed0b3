"""Copy a prepared corpus with only a few rows, or none, of some tags."""

import argparse
from collections import Counter

from ditar_hf.data.prepared import latents_of, load_prepared, prepared_codec, write_prepared
from ditar_hf.text.tags import find_tags


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prepared", required=True)
    parser.add_argument("--output_dir", required=True)
    parser.add_argument("--tags", nargs="+", required=True)
    parser.add_argument("--rows_per_tag", type=int, required=True)
    args = parser.parse_args()

    kept, counts = [], Counter()
    for row in load_prepared(args.prepared):
        rare = set(find_tags(row["text"])) & set(args.tags)
        if all(counts[tag] < args.rows_per_tag for tag in rare):
            counts.update(rare)
            kept.append(row | {"latents": latents_of(row)})
    print(f"Kept {len(write_prepared(kept, prepared_codec(args.prepared), args.output_dir))} rows.")


if __name__ == "__main__":
    main()
