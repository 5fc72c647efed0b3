"""`DiTARProcessor`: text and voice prompts to the model's inputs."""

import os
import re
from collections.abc import Sequence
from typing import Any, Self

import torch
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers
from torch.nn.utils.rnn import pad_sequence
from transformers import BatchFeature, ProcessorMixin, TokenizersBackend

from ..text.normalize import normalize as write_out
from ..text.phonemes import GUESSER_NAME, LEXICON_NAME, PAUSES, PHONEMES, Phonemizer
from ..text.spellings import canonicalize
from ..text.tags import TAG_PATTERN, TAGS
from .files import find_file
from .losses import IGNORED
from .voice import Voice

AUDIO_START = "<|audio_start|>"
_CHINESE_WORD = re.compile("▁*([\u4e00-\u9fff]{2,})▁*")
_WORD_OR_TAG = re.compile(r"[^\W_]")


class DiTARProcessor(ProcessorMixin):
    """Builds the sequence `[reference audio,] prompt text + text, audio start[, prompt audio]`.

    Args:
        audio_start_token_id: The token between text and audio.
        tags: The tags that the checkpoint knows.
        tag_spellings: How to write those that it was not trained to read as `[name]`.
        untrained_tags: Those that its training never had. Speaking them draws a warning.
        tag_length: How many tokens' worth of time a tag may take beyond its own tokens.
        uses_phonemes: Whether `phonemizer` spells the text before it is tokenised.
        split_chinese: Split tokens of several Chinese characters into single ones.
        prompt_separator: What goes between a prompt's transcript and the text.
        reference_token_ids: The tokens around reference audio, if the checkpoint clones from audio alone.
        max_text_length: The pipeline cuts text into pieces of at most this many characters.
        max_prompt_seconds: The longest voice prompt.
        known_voices: For a checkpoint too small to clone strangers. Each of its `speakers` has a `name`, the `mean`
            of its latents, and a `radius` that a prompt's mean must lie within, after the `whitening` matrix.
    """

    __slots__ = ("phonemizer",)  # The base class deep-copies `__dict__` for every `repr`, and the lexicon is large.
    tokenizer: Any

    def __init__(
        self,
        tokenizer: Any,
        audio_start_token_id: int = 1,
        tags: Sequence[str] = TAGS,
        tag_spellings: dict[str, str] | None = None,
        untrained_tags: Sequence[str] = (),
        tag_length: int = 0,
        uses_phonemes: bool = False,
        split_chinese: bool = False,
        prompt_separator: str = " ",
        reference_token_ids: Sequence[int] | None = None,
        max_text_length: int = 300,
        max_prompt_seconds: float = 60.0,
        known_voices: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(tokenizer)
        self.audio_start_token_id, self.reference_token_ids = audio_start_token_id, reference_token_ids
        self.tags, self.tag_spellings, self.tag_length = tuple(tags), tag_spellings or {}, tag_length
        self.uses_phonemes, self.split_chinese, self.prompt_separator = uses_phonemes, split_chinese, prompt_separator
        self.max_text_length, self.max_prompt_seconds = max_text_length, max_prompt_seconds
        self.known_voices, self.untrained_tags = known_voices, list(untrained_tags)
        self.phonemizer: Phonemizer | None = None

    @classmethod
    def from_tokenizer(cls, tokenizer: Any, **options: Any) -> Self:
        """A processor for a new model. It adds the audio start and the 16 tags to `tokenizer`, one token each."""
        tokens = [AUDIO_START, *(f"[{tag}]" for tag in TAGS)]
        tokenizer.add_tokens([AddedToken(token, normalized=False) for token in tokens], special_tokens=True)
        return cls(tokenizer, tokenizer.convert_tokens_to_ids(AUDIO_START), **{"tag_length": 4, **options})

    @classmethod
    def from_phonemizer(cls, phonemizer: Phonemizer) -> Self:
        """A processor for a new English model, in which each phoneme, pause, space and tag is a token."""
        symbols = ["<pad>", AUDIO_START, *f" {PAUSES}{PHONEMES}"]
        backend = Tokenizer(models.WordLevel({symbol: index for index, symbol in enumerate(symbols)}, "<pad>"))
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Split(Regex("."), "isolated"), decoders.Fuse()
        tokenizer = TokenizersBackend(tokenizer_object=backend, pad_token="<pad>")
        processor = cls.from_tokenizer(
            tokenizer, tag_length=15, uses_phonemes=True, max_text_length=130, max_prompt_seconds=10.0
        )
        processor.phonemizer = phonemizer
        return processor

    def clean(self, text: str) -> str:
        """Text as people type it, to words and canonical tags. Raises `ValueError` if that leaves nothing."""
        if not isinstance(text, str):
            raise ValueError(f"The text must be a string, not {type(text).__name__}.")
        cleaned = write_out(canonicalize(text, self.tags))
        if not _WORD_OR_TAG.search(cleaned):
            raise ValueError(f"There is nothing to speak in {text[:40]!r}. Give at least one word or tag.")
        return cleaned

    def encode_text(self, text: str, normalize: bool = True) -> list[int]:
        """Token ids. Without `normalize`, `text` must be the result of `clean`, or is taken as it stands."""
        return self._tokenize(self._spell(self.clean(text) if normalize else text))

    def _spell(self, text: str) -> str:
        text = self.phonemizer(text) if self.phonemizer else " ".join(text.split())
        return TAG_PATTERN.sub(lambda tag: self.tag_spellings.get(tag[1], tag[0]), text)

    def _tokenize(self, spelled: str) -> list[int]:
        encoding = self.tokenizer.backend_tokenizer.encode(spelled, add_special_tokens=False)
        if not self.split_chinese:
            return encoding.ids
        ids: list[int] = []
        lookup = self.tokenizer.backend_tokenizer.token_to_id
        for token_id, token in zip(encoding.ids, encoding.tokens, strict=True):
            word = _CHINESE_WORD.fullmatch(token)
            is_split = word and lookup(word[1]) is not None
            ids += self.tokenizer.convert_tokens_to_ids(list(word[1])) if word and is_split else [token_id]
        return ids

    def __call__(  # type: ignore[override]
        self,
        text: str | Sequence[str],
        voice: Voice | Sequence[Voice | None] | None = None,
        latents: Sequence[torch.Tensor] | None = None,
        normalize: bool = True,
        return_tensors: str = "pt",
    ) -> BatchFeature:
        """The inputs of `generate`, or with `latents` those of `forward`.

        Args:
            voice: One prompt for all texts, or one for each.
            latents: Each text's `(patches, patch_size, latent_dim)` speech, to train on.
        """
        texts = [text] if isinstance(text, str) else list(text)
        voices = list(voice) if isinstance(voice, Sequence) else [voice] * len(texts)
        if not texts or len(voices) != len(texts):
            raise ValueError(f"There are {len(texts)} texts and {len(voices)} voices. Give a text for each voice.")
        if return_tensors != "pt":
            raise ValueError(f"return_tensors is {return_tensors!r}, but only 'pt' is supported.")
        token_ids, text_lengths = [], []
        for one, prompt in zip(texts, voices, strict=True):
            one = self.clean(one) if normalize else one
            ids = self._tokenize(spelled := self._spell(one))
            text_lengths.append(len(ids) + self.tag_length * len(TAG_PATTERN.findall(one)))
            if prompt and prompt.text is not None:
                before = self._spell(self.clean(prompt.text) if normalize else prompt.text)
                ids = self._tokenize(before + self.prompt_separator + spelled)
            token_ids.append(ids)
        return BatchFeature(self.assemble(token_ids, voices, latents) | {"text_lengths": torch.tensor(text_lengths)})

    def assemble(
        self, token_ids: Sequence[list[int]], voices: Sequence[Voice | None], latents: Sequence[torch.Tensor] | None
    ) -> dict[str, torch.Tensor]:
        """Lay out and right-pad rows whose text, a prompt's transcript included, is already tokenised."""
        audio, rows, labels, patches = -1, [], [], []
        for index, (ids, voice) in enumerate(zip(token_ids, voices, strict=True)):
            row = [*ids, self.audio_start_token_id]
            if voice:
                patches.append(voice.patches)
                heard = [audio] * len(voice.patches)
                if voice.text is not None:
                    row += heard
                elif self.reference_token_ids:
                    row = [self.reference_token_ids[0], *heard, self.reference_token_ids[1], *row]
                else:
                    raise ValueError("This checkpoint cannot clone from audio alone. Give the prompt's transcript.")
            if latents is not None:
                patches.append(target := latents[index])
                labels.append(torch.tensor([IGNORED] * (len(row) - 1) + [0] * (len(target) - 1) + [1, IGNORED]))
                row += [audio] * len(target)
            rows.append(torch.tensor(row))
        input_ids = pad_sequence(rows, batch_first=True, padding_value=audio - 1)
        inputs = {
            "input_ids": input_ids.clamp(min=0),
            "attention_mask": (input_ids >= audio).long(),
            "audio_mask": input_ids == audio,
        }
        inputs |= {"patches": torch.cat(patches)} if patches else {}
        return inputs | ({"labels": pad_sequence(labels, batch_first=True, padding_value=IGNORED)} if labels else {})

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        source = pretrained_model_name_or_path
        processor = super().from_pretrained(source, **kwargs)
        if processor.uses_phonemes:
            files = (find_file(source, name, kwargs) for name in (LEXICON_NAME, GUESSER_NAME))
            processor.phonemizer = Phonemizer.load(*files)
        return processor

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
        if self.phonemizer:
            self.phonemizer.save(os.fspath(save_directory))
        return super().save_pretrained(os.fspath(save_directory), *args, **kwargs)
