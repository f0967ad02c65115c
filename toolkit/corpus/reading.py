"""Any corpus as a stream of frames with the columns `text`, `image` and `source`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from ...choices import Split, check_choice
from ...errors import GroundvecError
from ..artifacts.identity import Watch, fingerprint, remembered_digests
from ..artifacts.paths import PathLike, existing, extension, stem
from ..inputs.arguments import as_list, labelled
from ..inputs.image_ids import caption_image
from ..inputs.tables import TABLES
from ..inputs.text import numbered_lines
from ..runtime import limits
from . import captions, prose

CorpusInput = PathLike | pl.DataFrame | Sequence[PathLike | pl.DataFrame]
SCHEMA = pl.Schema({"text": pl.String, "image": pl.String, "source": pl.String})
_JSON = (".json", ".jsonl", ".jsonline", ".ndjson")
_FILE_EXTENSIONS = (".txt", ".xml", ".parquet", *TABLES, *_JSON)


def plain_text(text: pl.Expr) -> pl.Expr:
    """Composed, and with ordinary spaces for the no-break ones that byte-level tokenizers would take for symbols."""
    return text.str.normalize("NFC").str.replace_all("[\u00a0\u2007\u202f]", " ")


def tidy_rows(chunk: pl.DataFrame, source: str, label: str | None = None) -> pl.DataFrame:
    """Composed and stripped text, and plain image ids. `label` overrides every source; `source` is the last resort."""
    absent = [pl.lit(None, pl.String).alias(name) for name in ("image", "source") if name not in chunk.columns]
    chunk = chunk.with_columns(*absent, plain_text(pl.col("text")).str.strip_chars())
    written = chunk["image"].drop_nulls().unique()
    parsed = pl.DataFrame(
        [caption_image(name) for name in written], {"revealed": pl.String, "id": pl.String}, orient="row"
    )
    chunk = chunk.join(parsed.with_columns(image=written), on="image", how="left", maintain_order="left")
    sources = pl.coalesce(pl.lit(label, pl.String), "revealed", "source", pl.lit(source))
    return chunk.select("text", image="id", source=sources)


@dataclass(frozen=True)
class _File:
    path: Path
    label: str | None
    columns: captions.Columns
    split: Split

    @cached_property
    def _splits(self) -> bool:
        return prose.holds_paragraphs(self.path) if self.split == "auto" else self.split == "sentences"

    def _has_header(self) -> bool:
        return self.columns.is_header(next((line for _, line in numbered_lines(self.path) if line.strip()), ""))

    def _raw_chunks(self) -> Iterator[pl.DataFrame]:
        kind = extension(self.path)
        if kind == ".parquet":
            yield from captions.frame_chunks(pl.scan_parquet(self.path, glob=False), self.columns, self.path)
        elif language := kind not in TABLES and prose.wikipedia_language(self.path):
            for sentences in prose.wikipedia_sentences(self.path, language):
                yield pl.Series("text", sentences, pl.String).to_frame()
        elif kind in _JSON or kind in TABLES or self._has_header():
            read = captions.json_captions if kind in _JSON else captions.table_captions
            yield from captions.frames(read(self.path, self.columns))
        else:
            for sentences in prose.text_sentences(self.path, self._splits):
                yield pl.Series("text", sentences, pl.String).to_frame()

    def chunks(self) -> Iterator[pl.DataFrame]:
        return (tidy_rows(chunk, stem(self.path), self.label) for chunk in self._raw_chunks())


def sentence_column(sentences: list[Any]) -> pl.Series:
    for number, sentence in enumerate(sentences):
        if not isinstance(sentence, str):
            raise GroundvecError(f"Sentence {number} is {sentence!r:.40}, not text.")
    return pl.Series("text", sentences, pl.String)


def _are_sentences(corpus: object) -> bool:
    """A list of strings is sentences, unless one of them is a file or is named like one."""
    items = as_list(corpus)
    if isinstance(corpus, str) or any(isinstance(item, os.PathLike | pl.DataFrame) for item in items):
        return False
    named_files = (labelled(item)[1] for item in items[:100] if isinstance(item, str) and "\0" not in item)
    return not any(os.path.isfile(name) or extension(Path(name)) in _FILE_EXTENSIONS for name in named_files)  # noqa: PTH113


class Corpus:
    """One or more corpora, which can be read any number of times."""

    def __init__(
        self,
        corpus: CorpusInput,
        text_column: str | None = None,
        image_column: str | None = None,
        split: Split = "auto",
    ) -> None:
        check_choice("split", split, Split)
        self._columns, self._split = captions.Columns(text_column, image_column), split
        self._parts: list[_File | pl.DataFrame] = []
        for part in [sentence_column(as_list(corpus)).to_frame()] if _are_sentences(corpus) else as_list(corpus):
            if isinstance(part, pl.DataFrame):
                self._parts.append(part)
            else:
                label, path = labelled(part)
                self._parts.append(_File(existing(path), label, self._columns, split))
        self.paths = [part.path for part in self._parts if isinstance(part, _File)]
        self.watch = Watch.of(self.paths)
        self.name = ", ".join(map(str, self.paths)) or "the corpus"

    def chunks(self) -> Iterator[pl.DataFrame]:
        for part in self._parts:
            if isinstance(part, _File):
                name, chunks = str(part.path), part.chunks()
            else:
                name = "The corpus"
                chunks = (
                    tidy_rows(chunk, "corpus") for chunk in captions.frame_chunks(part.lazy(), self._columns, name)
                )
            rows = 0
            for chunk in chunks:
                chunk = chunk.filter(pl.col("text") != "")
                longest = chunk.select(pl.col("text").str.len_chars().max()).item() or 0
                limits.check_limit(longest, limits.LINE_CHARACTERS, f"{name}: a sentence", "characters")
                rows += chunk.height
                if chunk.height:
                    yield chunk
            if not rows:
                raise GroundvecError(f"{name} is empty: it holds no sentence.")

    def fingerprint(self) -> str:
        """Of the files and of how they are read, which is quicker than reading them."""
        parts = [
            [remembered_digests([part.path], "sha256")[0], part.label or stem(part.path)]
            if isinstance(part, _File)
            else part.write_json()
            for part in self._parts
        ]
        return fingerprint([parts, self._columns, self._split])
