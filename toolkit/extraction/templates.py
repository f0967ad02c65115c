"""Rows made of templates, such as `A photo of a {}.`, with each word in the slot."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
from tokenizers import decoders

from ...errors import GroundvecError
from ...export.tokenizer import load_tokenizer
from ..corpus.reading import plain_text, sentence_column
from ..inputs.arguments import as_list
from ..inputs.words import Vocabulary

ALONE = "{}"


def read_templates(templates: str | Sequence[str] | None, alone: bool = False) -> tuple[str, ...]:
    written = plain_text(sentence_column(as_list(templates))).str.strip_chars().to_list()
    for template in written:
        if template.count(ALONE) != 1:
            raise GroundvecError(
                f"The template {template!r} needs one {ALONE} for the word, as in 'A photo of a {{}}.'"
            )
    return tuple(sorted({*written, *[ALONE] * alone}))


def needs_leading_space(folder: Path, templates: Sequence[str]) -> bool:
    """To a byte-level tokenizer, a word without a space before it is the inside of another word."""
    if not any(template.startswith(ALONE) for template in templates):
        return False
    tokenizer = load_tokenizer(folder)
    return isinstance(tokenizer.decoder, decoders.ByteLevel) and tokenizer.encode(" a").ids != tokenizer.encode("a").ids


def template_rows(templates: Sequence[str], vocabulary: Vocabulary, leading_space: bool) -> pl.DataFrame:
    """`text`, and the `word` that stands from `start` to `stop`. Each of a word's forms fills each template."""
    rows = []
    for before, after in (template.split(ALONE) for template in templates):
        before = before or " " * leading_space
        for number, word in enumerate(vocabulary.words):
            for form in word, *vocabulary.forms.get(word, ()):
                rows.append((before + form + after, number, len(before), len(before) + len(form)))
    return pl.DataFrame(rows, {"text": pl.String, "word": pl.Int32, "start": pl.Int32, "stop": pl.Int32}, orient="row")
