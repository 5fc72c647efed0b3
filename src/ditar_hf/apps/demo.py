"""The Gradio page."""

import html
import json
import secrets
from functools import partial
from typing import Any

import gradio as gr
from starlette.middleware import Middleware

from ..audio.io import to_pcm16
from ..pipeline import NVVTextToSpeechPipeline
from ..pipeline.voices import read_saved_voice, saved_voices
from .guard import Guard

MAX_TEXT_LENGTH = 2000
MAX_BEST_OF = 8
MAX_UPLOAD = "20mb"
CANDIDATE_COLUMNS = ["No.", "Sentence", "Kept", "Score", "WER", "DNSMOS", "Tags heard", "Words heard"]
_INSERT_AT_CURSOR = """(text) => {
    const box = document.querySelector("#text textarea");
    const before = (text.slice(0, box.selectionStart).trimEnd() + " " + TAG + " ").trimStart();
    const joined = before + text.slice(box.selectionEnd).trimStart();
    setTimeout(() => { box.focus(); box.setSelectionRange(before.length, before.length); }, 100);
    return joined;
}"""


def launch_demo(tts: NVVTextToSpeechPipeline, port: int | None = None) -> gr.Blocks:
    """Serve the page from a thread, to this machine alone, whatever Gradio's environment variables say."""
    demo = build_demo(tts)
    demo.launch(
        server_name="127.0.0.1",
        server_port=port,
        share=False,
        ssr_mode=False,
        mcp_server=False,
        run_history=False,
        enable_monitoring=False,
        footer_links=[],
        max_file_size=MAX_UPLOAD,
        app_kwargs={"middleware": [Middleware(Guard, local_only=True)]},
        prevent_thread_lock=True,
        quiet=True,
    )
    return demo


def build_demo(tts: NVVTextToSpeechPipeline) -> gr.Blocks:
    defaults = tts.model.sampling()
    with gr.Blocks(title="ditar-hf", fill_width=True, analytics_enabled=False, delete_cache=(3600, 3600)) as demo:
        gr.Markdown("# ditar-hf\nType a text, and press a tag to put its sound at the cursor.")
        with gr.Row():
            with gr.Column(scale=2):
                text = gr.Textbox("Well [sigh] here we go again.", label="Text", lines=3, elem_id="text")
                _add_tag_buttons(text, tts.processor.tags)
                with gr.Accordion("Voice", open=False):
                    saved = gr.Dropdown([("Default", ""), *saved_voices()], label="Saved voice")
                    prompt = gr.Audio(type="filepath", label="Or a prompt, with the speaker's consent")
                    prompt_text = gr.Textbox(label="What the prompt says", placeholder="Empty: transcribe it")
                with gr.Row():
                    guidance = gr.Slider(
                        0, max(6, defaults.guidance_scale), defaults.guidance_scale, step=0.1, label="Guidance"
                    )
                    noise = gr.Slider(0, 1, defaults.noise_scale, step=0.05, label="Noise")
                with gr.Row():
                    best_of = gr.Slider(1, MAX_BEST_OF, 1, step=1, label="Best of")
                    seed = gr.Textbox(label="Seed", placeholder="Random", max_lines=1)
                button = gr.Button("Speak", variant="primary")
            with gr.Column(scale=3):
                speech = gr.Audio(label="Speech", autoplay=True, buttons=["download"], elem_id="speech")
                note = gr.Markdown("Raise **Best of** to see candidates, their scores and the times of the tags.")
                table = gr.Dataframe(
                    headers=CANDIDATE_COLUMNS,
                    label="Candidates: click one to hear it",
                    wrap=True,
                    column_widths=["7%", "12%", "8%", "9%", "7%", "10%", "20%", "27%"],
                    visible=False,
                    elem_id="candidates",
                )
                player = gr.Audio(label="Candidate", autoplay=True, buttons=["download"], visible=False)
        candidates = gr.State([], time_to_live=3600)
        button.click(
            partial(speak, tts),
            [text, saved, prompt, prompt_text, guidance, noise, best_of, seed],
            [speech, note, table, player, candidates],
            api_name="speak",
        )
        table.select(_play, candidates, player, api_visibility="private")
    return demo


def _add_tag_buttons(text: gr.Textbox, tags: tuple[str, ...]) -> None:
    with gr.Row():
        for tag in tags:
            script = _INSERT_AT_CURSOR.replace("TAG", json.dumps(f"[{tag}]"))
            gr.Button(tag, size="sm", min_width=100).click(None, text, text, js=script)


def speak(
    tts: NVVTextToSpeechPipeline,
    text: str,
    saved: str | None,
    prompt: str | None,
    prompt_text: str | None,
    guidance_scale: float,
    noise_scale: float,
    best_of: int,
    seed: str | None,
) -> tuple[Any, ...]:
    """The speech, a note, the table of candidates, their player and their audio."""
    try:
        if len(text) > MAX_TEXT_LENGTH:
            raise ValueError(f"The text has {len(text):,} characters. Give at most {MAX_TEXT_LENGTH:,} here.")
        if prompt and saved:
            raise ValueError("There are two voices. Remove the prompt, or set the saved voice to Default.")
        voice, saved_text = read_saved_voice(saved) if saved else (prompt, None)
        output = tts(
            text,
            voice=voice,
            voice_text=(prompt_text or "").strip() or saved_text,
            guidance_scale=guidance_scale,
            noise_scale=noise_scale,
            best_of=best_of,
            seed=(number := _seed(seed)),
            allow_incomplete=True,
        )
    except (ValueError, OSError, ImportError) as error:
        raise gr.Error(html.escape(str(error)), print_exception=False) from None  # Gradio shows it as HTML.
    rate, found = output["sampling_rate"], output.get("candidates", [])
    note = f"Seed {number}." + (
        "" if output["complete"] else " **The speech was cut off or ran on.** Try another seed."
    )
    return (
        (rate, to_pcm16(output["audio"])),
        note + (f" Tags heard: {_tag_times(output['tags'])}." if found else ""),
        gr.update(value=[_row(index, one) for index, one in enumerate(found, 1)], visible=bool(found)),
        gr.update(value=None, visible=False),
        [(rate, to_pcm16(one["audio"])) for one in found],
    )


def _seed(text: str | None) -> int:
    if not (text := (text or "").strip()):
        return secrets.randbelow(10**6)
    if not text.isdecimal():
        raise ValueError(f"The seed is {text[:40]!r}, but must be a whole number, or empty.")
    return int(text)


def _row(number: int, candidate: dict[str, Any]) -> list[Any]:
    scores = candidate["scores"]
    transcript, detection = scores["transcript"], scores["detection"]
    return [
        number,
        candidate["sentence"] + 1,
        ("✓" if candidate["chosen"] else "") + ("" if candidate["complete"] else " incomplete"),
        f"{candidate['score']:.2f}",
        f"{transcript['wer']:.0%}" if transcript else "",
        "" if scores["dnsmos"] is None else f"{scores['dnsmos']:.2f}",
        _tag_times(detection["tags"]) if detection else "",
        transcript["text"] if transcript else "",
    ]


def _tag_times(tags: list[dict[str, Any]]) -> str:
    heard = [f"{tag['tag']} {tag['start']:.1f}–{tag['end']:.1f} s" for tag in tags if tag["start"] is not None]
    return ", ".join(heard) or "none"


def _play(candidates: list[Any], event: gr.SelectData) -> Any:
    number = int(event.row_value[0])  # The row's index changes when the table is sorted.
    if number > len(candidates):
        raise gr.Error("These candidates have expired. Press Speak again.", print_exception=False)
    return gr.update(value=candidates[number - 1], label=f"Candidate {number}", visible=True)
