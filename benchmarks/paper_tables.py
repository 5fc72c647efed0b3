"""The paper's three tables: the ladder of its methods, the (w, tau) grid, and the selectors on one pool of candidates.

The selecting scorers hear the whole pool. The reporting recogniser hears only the clips that some row chose.
Run it again to resume.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ditar_hf.apps.scorer_options import add_scorer_arguments, positive, scorers_from
from ditar_hf.evaluation.cache import Clip, ScoreCache
from ditar_hf.evaluation.challenge import read_items
from ditar_hf.evaluation.report import write_json
from ditar_hf.evaluation.search import GUIDANCE_SCALES, NOISE_SCALES, search, search_table
from ditar_hf.evaluation.summary import LABELS, clip_counts, estimate, format_estimate, format_figure, markdown_table
from ditar_hf.evaluation.synthesis import DECODING_OPTIONS, speak_items
from ditar_hf.pipeline import load_pipeline
from ditar_hf.scoring.recognizer import REPORTING_RECOGNIZER, SELECTING_RECOGNIZER, Recognizer
from ditar_hf.scoring.selection import Scores, Selector, rank

COLUMNS = ("cer", "dnsmos", "precision", "recall", "ca_f1", "ntd", "track2_score")

type Candidate = tuple[Clip, Scores]


def best(candidates: Sequence[Candidate], weights: Mapping[str, float]) -> Clip:
    """As the pipeline chooses: among the candidates that ended normally, if any did."""
    clips, scores = zip(*candidates, strict=True)
    return max(zip(clips, rank(scores, weights), strict=True), key=lambda pair: (pair[0].complete, pair[1]))[0]


def adaptive(candidates: Sequence[Candidate], weights: Mapping[str, float]) -> tuple[Clip, int]:
    """The choice of the adaptive mode, and how many candidates it made."""
    for count, (clip, scores) in enumerate(candidates, 1):
        if clip.complete and scores.is_perfect:
            return clip, count
    return best(candidates, weights), len(candidates)


def table(rows: Mapping[str, Mapping[str, Any]]) -> str:
    names = [name for name in COLUMNS if any(name in row["figures"] for row in rows.values())]
    lines = [
        [
            label,
            format_estimate(row, "wer"),
            *(format_figure(name, row["figures"].get(name)) for name in names),
            *(row["counts"].get(name, "-") for name in ("word_errors", "false_negatives", "incomplete")),
        ]
        for label, row in rows.items()
    ]
    return markdown_table(["", "WER %", *map(LABELS.get, names), "Word errors", "Missed tags", "Incomplete"], lines)


def gains(single: Mapping[str, float], chosen: Mapping[str, float], early: Mapping[str, float]) -> str:
    rows = [
        [
            label,
            f"{chosen[name] / single[name]:.2f}" if single[name] else "-",
            f"{(single[name] - early[name]) / gain:.0%}" if (gain := single[name] - chosen[name]) > 0 else "-",
        ]
        for label, name in (("Word errors", "word_errors"), ("Missed tags", "false_negatives"))
        if name in single
    ]
    return markdown_table(["", "Best of N, over one sample", "Share of that gain in adaptive mode"], rows)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pretrained", help="the checkpoint before fine-tuning; without it, that row is left out")
    parser.add_argument("--finetuned", required=True)
    parser.add_argument("--dev_file", required=True, help="texts for the grid")
    parser.add_argument("--test_file", required=True, help="texts for the ladder and the selectors")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--dev_texts", type=positive, default=30)
    parser.add_argument("--test_texts", type=positive, default=100)
    parser.add_argument("--candidates", type=positive, default=5)
    parser.add_argument("--guidance_scales", type=float, nargs="+", default=GUIDANCE_SCALES)
    parser.add_argument("--noise_scales", type=float, nargs="+", default=NOISE_SCALES)
    parser.add_argument("--steps", type=positive, default=10)
    parser.add_argument("--unsearched", type=float, nargs=2, default=(1.0, 1.0), metavar=("W", "TAU"))
    parser.add_argument("--reporting_recognizer", default=REPORTING_RECOGNIZER)
    parser.add_argument("--batch_size", type=positive, default=16)
    parser.add_argument("--device")
    add_scorer_arguments(parser, SELECTING_RECOGNIZER)
    args = parser.parse_args()
    if args.reporting_recognizer == args.recognizer:
        parser.error("--reporting_recognizer must differ from --recognizer, which selects.")
    return args


def main() -> None:
    args = parse_arguments()
    selector, tts, output = scorers_from(args), load_pipeline(args.finetuned, args.device), args.output_dir
    recognizer = Recognizer(args.reporting_recognizer, pack=args.pack, device=args.device)
    reporter = Selector(recognizer, selector.detector, selector.dnsmos, selector.judge)
    dev = read_items(args.dev_file, tts.processor.tags)[: args.dev_texts]
    test = read_items(args.test_file, tts.processor.tags)[: args.test_texts]

    axes = args.guidance_scales, args.noise_scales, [args.steps]
    grid = search(tts, dev, output / "grid", *axes, scorers=selector, batch_size=args.batch_size)
    print(search_table(grid), flush=True)

    cache = ScoreCache(output)
    samples = [
        speak_items(tts, test, output / f"seed{seed}", grid["best"] | {"seed": seed}, args.batch_size)
        for seed in range(args.candidates)
    ]
    scored = [zip(clips, cache.score(selector, clips), strict=True) for clips in samples]
    pools = list(zip(*scored, strict=True))
    early, made = zip(*(adaptive(pool, selector.weights) for pool in pools), strict=True)
    combined = [best(pool, selector.weights) for pool in pools]

    unsearched = dict(zip(DECODING_OPTIONS, [*args.unsearched, args.steps], strict=True))
    ladder = {}
    if args.pretrained:
        pretrained = load_pipeline(args.pretrained, args.device)
        ladder["Pre-trained"] = speak_items(pretrained, test, output / "pretrained", unsearched, args.batch_size)
    ladder["+ fine-tuning"] = (
        samples[0]
        if unsearched == grid["best"]
        else speak_items(tts, test, output / "finetuned", unsearched, args.batch_size)
    )
    ladder |= {"+ decoding search": samples[0], f"+ best of {args.candidates}": combined, "Adaptive instead": early}
    selectors = {
        "Random": samples[0],  # Seeds are exchangeable, so the first is as random as any.
        **{f"Only {name}": [best(pool, {name: 1}) for pool in pools] for name in selector.names},
        "Combined": combined,
    }
    ladder_rows, selector_rows = (
        {
            label: estimate(list(map(clip_counts, clips, cache.score(reporter, clips), strict=True)))
            for label, clips in rows.items()
        }
        for rows in (ladder, selectors)
    )

    mean_made, shared = sum(made) / len(made), [name for name in selector.names if name != "recognizer"]
    sections = [
        f"{len(test)} test and {len(dev)} development texts. Words are counted by {recognizer.name}; the grid and the "
        f"selection use {selector.names.get('recognizer', 'no recogniser')}. These both select and judge, so their "
        f"figures flatter the rows that they chose: {', '.join(shared) or 'none'}. Brackets hold 95% intervals.",
        "## Ladder",
        "Before the search, w = {:g} and τ = {:g}.".format(*args.unsearched),
        table(ladder_rows),
        gains(*(row["counts"] for row in list(ladder_rows.values())[-3:])),
        f"Adaptive mode made {mean_made:.2f} candidates a text.",
        "## Grid",
        search_table(grid),
        "## Selectors",
        table(selector_rows),
    ]
    results = {"ladder": ladder_rows, "grid": grid, "selectors": selector_rows, "adaptive_candidates": mean_made}
    write_json(output / "tables.json", results)
    (output / "tables.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    print(*sections, sep="\n\n")


if __name__ == "__main__":
    main()
