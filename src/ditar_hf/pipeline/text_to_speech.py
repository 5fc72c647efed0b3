"""`NVVTextToSpeechPipeline`."""

import os
import secrets
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm.auto import tqdm
from transformers import Pipeline

from ..audio.io import Waveform
from ..model.generation_ditar import MAX_SEED
from ..model.hub import CARD_NAME, model_card
from ..model.kernels import choose_precision
from ..model.modeling_ditar import DiTARForSpeechGeneration
from ..model.processing_ditar import DiTARProcessor
from ..model.stepping import check_range
from ..scoring.base import Utterance
from ..text.split import split_text
from ..text.tags import find_tags
from .jobs import IncompleteSpeechError, Job, Settings, Take
from .voices import Voices

if TYPE_CHECKING:
    from ..scoring.selection import Selector

BATCH_SIZE = 16
MAX_BEST_OF = 64
MAX_TEXT_LENGTH = 1_000_000
_SECONDS_BEFORE_PROGRESS_BAR = 3


class NVVTextToSpeechPipeline(Pipeline):
    """Speaks text with tags such as `[laugh]`. Several threads may call it at once.

    ```python
    tts = pipeline("text-to-speech", model=ditar_hf.NANO)
    out = tts("Well [sigh] here we go.", seed=0)
    out["audio"], out["sampling_rate"]
    ```

    The options are those of `preprocess`. Given to the constructor, they become the defaults.
    """

    _load_processor: Any = True
    _load_tokenizer: Any = False
    model: DiTARForSpeechGeneration
    processor: DiTARProcessor

    def __init__(
        self, model: Any, *args: Any, processor: Any = None, precision: str | None = None, **kwargs: Any
    ) -> None:
        if not model.codec:
            raise ValueError("This model has no codec, so it cannot make audio. Give it one with set_codec.")
        # Loading again shows the error that `transformers.pipeline` hides when a processor fails to load.
        processor = processor or DiTARProcessor.from_pretrained(model.name_or_path)
        super().__init__(model, *args, **{**kwargs, "processor": processor})
        model.precision = precision or model.precision
        choose_precision(model.precision, model.dtype, model.device)
        self.sampling_rate: int = model.codec.sampling_rate
        self.voices = Voices(model.codec, processor, model.config.patch_size, self._transcribe)

    @cached_property
    def selector(self) -> "Selector":
        """What scores `best_of` candidates by default. Assign to replace it."""
        from ..scoring.selection import Selector

        return Selector(device=self.device)

    def _transcribe(self, waveform: Waveform, sampling_rate: int) -> str:
        from ..scoring.recognizer import Recognizer

        recognizer = getattr(vars(self).get("selector"), "recognizer", None) or Recognizer(device=self.device)
        return recognizer.transcribe([waveform], sampling_rate)[0]

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        for stock_name in ("forward_params", "generate_kwargs"):
            options |= options.pop(stock_name, None) or {}
        return {name: value for name, value in options.items() if value is not None}, {}, {}

    def _job(self, text: str, options: dict[str, Any]) -> Job:
        return self.preprocess(text, **self._preprocess_params | self._sanitize_parameters(**options)[0])

    def preprocess(  # type: ignore[override]
        self,
        text: str,
        seed: int | None = None,
        voice: Any = None,
        voice_text: str | None = None,
        best_of: int = 1,
        adaptive: bool = False,
        selector: "Selector | None" = None,
        allow_incomplete: bool = False,
        min_patches: int | None = None,
        max_patches: int | None = None,
        **sampling: Any,
    ) -> Job:
        """Check a request and cut its text into sentences. Raises `ValueError` or `OSError` for bad input.

        Args:
            seed: Fixes the audio, whatever else is in the batch.
            voice: An audio file or its bytes, a saved name, `(samples, sampling_rate)`, or an earlier output.
            voice_text: What `voice` says. Without it, the prompt is transcribed if the checkpoint needs that.
            best_of: Candidates for each sentence. The output then has `candidates` and the times of `tags`.
            adaptive: Make the candidates one by one, and stop at the first with every word and every tag.
            selector: What scores the candidates. With one, even a single take is scored.
            allow_incomplete: Return speech that was cut off or ran on, with `complete` false, instead of raising.
            min_patches, max_patches: Bounds on each sentence.
            sampling: `guidance_scale`, `noise_scale` and `num_inference_steps`.
        """
        seed = secrets.randbelow(MAX_SEED) if seed is None else seed
        check_range("seed", seed, 0, MAX_SEED, Integral)
        check_range("best_of", best_of, 1, MAX_BEST_OF, Integral)
        settings = Settings(self.model.sampling(**sampling), min_patches, max_patches)
        if isinstance(text, str) and len(text) > MAX_TEXT_LENGTH:
            raise ValueError(
                f"The text has {len(text):,} characters. Speak it in parts of at most {MAX_TEXT_LENGTH:,}."
            )
        sentences = split_text(self.processor.clean(text), self.processor.max_text_length)
        for sentence in sentences:  # An unreadable word fails now, not after the first hour of a book.
            self.processor.encode_text(sentence, normalize=False)
        if untrained := {tag for one in sentences for tag in find_tags(one)} & set(self.processor.untrained_tags):
            names = ", ".join(f"[{tag}]" for tag in sorted(untrained))
            warnings.warn(f"This checkpoint was not trained on {names}, and may skip or read it.", stacklevel=2)
        return Job(
            sentences,
            settings,
            int(seed),
            self.sampling_rate,
            voice=self.voices.load(voice, voice_text),
            carry_voice=not (known := self.processor.known_voices) or len(known["speakers"]) > 1,
            best_of=best_of,
            adaptive=adaptive,
            selector=selector or (self.selector if best_of > 1 else None),
            allow_incomplete=allow_incomplete,
        )

    def advance(self, jobs: Sequence[Job], batch_size: int | None = None) -> Iterator[tuple[Job, Any]]:
        """Generate one batch for the first of `jobs` and those that can join it. Call it until all are `done`.

        Yields each job's next outputs in order, or its `IncompleteSpeechError`, which ends it.
        """
        batch_size = batch_size or self._batch_size or BATCH_SIZE
        check_range("batch_size", batch_size, 1, 4096, Integral)
        rows: list[tuple[Job, Take]] = []
        for job in jobs:
            if len(rows) >= batch_size:
                break
            if not job.done and (not rows or job.settings == rows[0][0].settings):
                rows += [(job, take) for take in job.next_takes(batch_size - len(rows))]
        if not rows:
            return
        settings, cancelled = rows[0][0].settings, set[int]()
        chunks = self.model.stream(
            **self.processor([take.text for _, take in rows], [job.voice for job, _ in rows], normalize=False),
            seed=[take.seed for _, take in rows],
            min_patches=settings.min_patches,
            max_patches=settings.max_patches,
            cancelled=cancelled,
            **asdict(settings.sampling),
        )
        for chunk in chunks:
            job, take = rows[chunk.row]
            for output in job.hear(take, chunk):
                yield job, output
            cancelled.update(row for row, (owner, _) in enumerate(rows) if owner.cancelled)
        self._score([(job, take) for job, take in rows if not job.cancelled])
        for job in dict(rows):
            try:
                yield from ((job, output) for output in job.collect())
            except IncompleteSpeechError as error:
                job.cancelled = True
                yield job, error

    def _score(self, rows: list[tuple[Job, Take]]) -> None:
        for selector in {job.selector for job, _ in rows if job.selector}:
            takes = [take for job, take in rows if job.selector is selector]
            utterances = [Utterance(take.audio, self.sampling_rate, take.text) for take in takes]
            for take, scores in zip(takes, selector.score(utterances), strict=True):
                take.scores = scores

    def _forward(self, jobs: list[Job], batch_size: int | None = None) -> Iterator[tuple[Job, dict[str, Any]]]:  # type: ignore[override]
        total, batch_size = sum(len(job.sentences) for job in jobs), batch_size or self._batch_size or BATCH_SIZE
        window, waiting = list[Job](), iter(jobs)
        with tqdm(total=total, unit="sentence", delay=_SECONDS_BEFORE_PROGRESS_BAR, disable=None, leave=False) as bar:
            while window := [*window, *islice(waiting, max(batch_size - len(window), 1))]:
                before = sum(job.spoken for job in window)
                for job, output in self.advance(window, batch_size):
                    if isinstance(output, Exception):
                        raise output
                    yield job, output
                bar.update(sum(job.spoken for job in window) - before)
                window = [job for job in window if not job.done]

    def postprocess(self, parts: list[dict[str, Any]]) -> dict[str, Any]:  # type: ignore[override]
        """Join the outputs of one job."""
        joined = {
            "audio": np.concatenate([part["audio"] for part in parts]),
            "sampling_rate": self.sampling_rate,
            "complete": all(part["complete"] for part in parts),
        }
        return joined | {
            name: [item for part in parts for item in part[name]] for name in ("candidates", "tags") if name in parts[0]
        }

    def __call__(self, text: str | Iterable[str], batch_size: int | None = None, **options: Any) -> Any:  # type: ignore[override]
        """A dict with `audio` (float32) and `sampling_rate`, or a list of them for a list of texts.

        A sentence that is cut off or runs on is tried again. Raises `IncompleteSpeechError` if that does not help.
        """
        is_single = isinstance(text, str | bytes | dict) or not isinstance(text, Iterable)
        texts: Any = [text] if is_single else text
        parts: dict[Job, list[dict[str, Any]]] = {self._job(one, options): [] for one in texts}
        for job, output in self._forward(list(parts), batch_size):
            parts[job].append(output)
        results = [self.postprocess(parts.pop(job)) for job in list(parts)]
        return results[0] if is_single else results

    def stream(self, text: str, by_sentence: bool = False, **options: Any) -> Iterator[dict[str, Any]]:
        """The same dicts as soon as they are made. Joined, they are the audio of a call with the same options.

        Audio that was heard cannot be replaced, so a bad take raises `IncompleteSpeechError` without another try.
        With `by_sentence`, sentences are batched and tried again as in a call, and each leaves whole.
        """
        job = self._job(text, options)
        job.live = not by_sentence
        return (output for _, output in self._forward([job]))

    def save_voice(self, name: str, voice: Any, voice_text: str | None = None, overwrite: bool = False) -> Path:
        """Keep a prompt, so that `voice=name` finds it in any later process."""
        return self.voices.save(name, voice, voice_text, overwrite)

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)
        if not (card := Path(save_directory, CARD_NAME)).exists():
            card.write_text(model_card(self.model, self.processor, Path(save_directory).name), encoding="utf-8")

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:  # type: ignore[override]
        return self.model.push_to_hub(repo_id, self.processor, **options)
