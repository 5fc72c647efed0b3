"""Giving tags tokens of their own."""

import re
from collections.abc import Sequence

from tokenizers import AddedToken

from ..text.tags import TAGS
from .modeling_ditar import DiTARForSpeechGeneration
from .processing_ditar import DiTARProcessor

_TAG_NAME = re.compile(r"[^\W\d_]{2,}(?: [^\W\d_]+){0,2}")


def add_tag_tokens(model: DiTARForSpeechGeneration, processor: DiTARProcessor, tags: Sequence[str] = TAGS) -> list[int]:
    """Make each of `tags` one token, and return their ids. Those that already are keep their id and embedding.

    A tag that the checkpoint read in pieces starts from the mean of their embeddings, and a new one from the mean of
    the known tags. Fine-tune afterwards.
    """
    names = [" ".join(tag.strip("[] ").lower().split()) for tag in tags]
    if bad := [tag for tag, name in zip(tags, names, strict=True) if not _TAG_NAME.fullmatch(name)]:
        raise ValueError(f"{bad[0]!r} cannot be a tag: a tag is one to three words of letters, such as 'kazoo'.")
    pieces = {tag: processor.encode_text(f"[{tag}]", normalize=False) for tag in processor.tags}
    every_piece = sorted({piece for ids in pieces.values() for piece in ids})
    sources = {name: pieces.get(name, every_piece) for name in names if len(pieces.get(name, ())) != 1}
    tokenizer = processor.tokenizer
    tokenizer.add_tokens([AddedToken(f"[{name}]", normalized=False) for name in sources], special_tokens=True)
    model.grow_vocabulary({tokenizer.convert_tokens_to_ids(f"[{name}]"): ids for name, ids in sources.items()})
    processor.untrained_tags += [name for name in sources if name not in processor.tags]
    processor.tags = tuple(dict.fromkeys([*processor.tags, *names]))
    processor.tag_spellings = {tag: old for tag, old in processor.tag_spellings.items() if tag not in sources}
    processor.tag_length = max(processor.tag_length, 4)
    return tag_token_ids(processor, names)


def tag_token_ids(processor: DiTARProcessor, tags: Sequence[str]) -> list[int]:
    """The ids of those of `tags` that are one token."""
    return [ids[0] for tag in tags if len(ids := processor.encode_text(f"[{tag}]", normalize=False)) == 1]
