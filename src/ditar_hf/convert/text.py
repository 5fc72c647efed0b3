"""VoxCPM's tokenizer, and the way that each checkpoint reads tags."""

from dataclasses import dataclass

from transformers import LlamaTokenizer, TokenizersBackend

from ..model.processing_ditar import DiTARProcessor
from ..model.tag_tokens import tag_token_ids
from ..text.spellings import CHINESE_TAGS
from ..text.tags import TAGS
from .settings import AUDIO_START_TOKEN_ID, REFERENCE_TOKEN_IDS, Settings
from .source import Source

BASELINE = "NVVSpeech-Challenge/NVVSpeech-Challenge-Track2-Baseline"


@dataclass(frozen=True)
class TagStyle:
    spellings: dict[str, str]
    note: str
    trained: tuple[str, ...] = ()


_MAY_BE_READ = "may be read aloud or ignored until the model is fine-tuned on them"
TAG_STYLES = {
    "chinese": TagStyle(
        {tag: f"[{word}]" for tag, word in CHINESE_TAGS.items()},
        "All 16 tags reach the model in Chinese, such as [笑声] for [laugh], as in the NVVSpeech baseline.",
        TAGS,
    ),
    "voxcpm2": TagStyle(
        {"laugh": "[laughing]"},
        f"Of the 16 tags, VoxCPM2 is known to perform only [laugh] and [sigh]. The others {_MAY_BE_READ}.",
        ("laugh", "sigh"),
    ),
    "english": TagStyle({}, f"Tags reach the model as they are written, such as [laugh]. They {_MAY_BE_READ}."),
}


def read_processor(source: Source, settings: Settings, tag_style: str | None) -> tuple[DiTARProcessor, TagStyle]:
    source.require("tokenizer.json")  # Without it, transformers would make an empty tokenizer.
    try:
        theirs = LlamaTokenizer.from_pretrained(source.name)
    except Exception as error:  # The tokenizers library raises the bare class.
        raise ValueError(f"The tokenizer of '{source.name}' cannot be read: {error}") from error
    if len(theirs) > (rows := settings.config.vocab_size):
        raise ValueError(f"The tokenizer has {len(theirs)} tokens, but vocab_size in config.json is only {rows}.")
    added_tokens = set(theirs.get_added_vocab())
    style = TAG_STYLES[tag_style or _guess_tag_style(source, settings, added_tokens)]
    processor = DiTARProcessor(
        # The bare backend leaves behind VoxCPM2's remote tokenizer class, which its makers do not load either.
        TokenizersBackend(tokenizer_object=theirs.backend_tokenizer, unk_token=theirs.unk_token),
        AUDIO_START_TOKEN_ID,
        tag_spellings=dict(style.spellings),
        untrained_tags=[tag for tag in TAGS if tag not in style.trained and f"[{tag}]" not in added_tokens],
        split_chinese=True,
        prompt_separator="",
        reference_token_ids=REFERENCE_TOKEN_IDS if settings.is_v2 else None,
        # A Chinese character is a token and up to six patches, and the first piece is the prompt of the next: 14
        # positions a character. The rest is room for rare characters, which take several tokens.
        max_text_length=min(200, settings.max_length // 20),
        max_prompt_seconds=min(60.0, settings.max_length / 64),
    )
    processor.tag_length = 4 if tag_token_ids(processor, TAGS) else 0
    return processor, style


def _guess_tag_style(source: Source, settings: Settings, added_tokens: set[str]) -> str:
    is_baseline = BASELINE.split("/")[1].lower() in source.name.lower()
    if is_baseline or added_tokens & set(TAG_STYLES["chinese"].spellings.values()):
        return "chinese"
    return "voxcpm2" if settings.is_v2 and "[laugh]" not in added_tokens else "english"
