"""Write the README's samples and its spectrogram into docs/samples."""

from pathlib import Path

from matplotlib.figure import Figure

from ditar_hf import load_pipeline
from ditar_hf.audio.io import write_audio
from ditar_hf.scoring.selection import Selector
from ditar_hf.text.tags import find_tags

FOLDER = Path(__file__).parents[1] / "docs" / "samples"
TEXTS = {
    "plain": "The ferry leaves before sunrise, so pack your bags tonight.",
    "cough_and_yawn": "[cough] Excuse me. It has been a very long day [yawn]",
    "sigh_and_laugh": "Well [sigh] here we go again. [laugh]",
}


def main() -> None:
    tts = load_pipeline()
    selector = Selector(recognizer=None, dnsmos=None)  # One take each; the detector times its tags.
    FOLDER.mkdir(exist_ok=True)
    for name, text in TEXTS.items():
        out = tts(text, seed=0, selector=selector)
        write_audio(FOLDER / f"{name}.mp3", out["audio"], out["sampling_rate"])

    figure = Figure(figsize=(9, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.specgram(out["audio"], NFFT=512, Fs=out["sampling_rate"], noverlap=448, cmap="magma", vmin=-110, vmax=-40)
    axes.set(title=text, xlabel="seconds", ylabel="Hz", ylim=(0, 8000))
    for tag in (tag for tag in out["tags"] if tag["tag"] in find_tags(text)):
        axes.hlines(7000, tag["start"], tag["end"], color="white", linewidth=3)
        axes.text((tag["start"] + tag["end"]) / 2, 7250, f"[{tag['tag']}]", color="white", horizontalalignment="center")
    figure.savefig(FOLDER / "spectrogram.png", dpi=90)


if __name__ == "__main__":
    main()
