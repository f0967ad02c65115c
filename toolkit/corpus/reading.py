"""Any corpus as a stream of frames with the columns `text`, `image` and `source`."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from ...choices import Split, check_choice
from ...errors import GroundvecError
from ..artifacts.identity import Watch, fingerprint, remembered_digests
from ..artifacts.paths import PathLike, existing, exists, extension, stem, visible_files
from ..inputs.arguments import as_list, labelled
from ..inputs.image_ids import PHOTO_EXTENSION, ImageFolders, caption_image
from ..inputs.tables import TABLES, WORKBOOKS
from ..inputs.text import numbered_lines
from ..inputs.words import INVISIBLE, JOINERS, UNSEEN_CHARACTERS
from ..runtime import limits
from . import captions, prose
from .chunks import TARGETS, batched, text_frame, text_size
from .looks import refuse_unless_text

CorpusInput = PathLike | pl.DataFrame | Sequence[PathLike | pl.DataFrame]
_JSON = (".json", ".jsonl", ".jsonline", ".ndjson")
_FILE_EXTENSIONS = (".txt", ".xml", ".conllu", ".parquet", *TABLES, *_JSON)


def plain_text(texts: pl.Series) -> pl.Series:
    """Composed, without invisible characters, and without the no-break spaces that some tokenizers take for symbols."""
    texts = texts.str.normalize("NFC").str.replace_all("[\u00a0\u2007\u202f]", " ")
    odd = texts.str.contains(f"{UNSEEN_CHARACTERS}|{JOINERS}|\u0307").arg_true()
    return texts.scatter(odd, [INVISIBLE.sub("", text) for text in texts.gather(odd)]) if len(odd) else texts


def tidy_rows(
    chunk: pl.DataFrame, source: str, label: str | None = None, folders: ImageFolders | None = None
) -> pl.DataFrame:
    """Plain and stripped text, and plain image ids. `label` overrides every source; `source` is the last resort."""
    absent = [pl.lit(None, pl.String).alias(name) for name in ("image", "source") if name not in chunk.columns]
    chunk = chunk.with_columns(*absent, plain_text(chunk["text"]).str.strip_chars())
    written = chunk["image"].drop_nulls().unique()
    parsed = pl.DataFrame(
        [caption_image(name) for name in written], {"revealed": pl.String, "id": pl.String}, orient="row"
    )
    chunk = chunk.join(parsed.with_columns(image=written), on="image", how="left", maintain_order="left")
    chunk = chunk.with_columns(source=pl.coalesce(pl.lit(label, pl.String), "revealed", "source", pl.lit(source)))
    if folders and len(written):
        folders.note(chunk.select("source", "id", written="image"))
    return chunk.select("text", pl.col("id").alias("image"), "source", *{TARGETS}.intersection(chunk.columns))


def _corpus_files(folder: Path) -> list[Path]:
    """All but its notes and photos, and any study that was written into it."""
    files = visible_files(folder)
    studies = {file.parent for file in files if file.name == "sample.parquet"} - {folder}
    other = re.compile(rf"(?i)(readme|licen[cs]e)(\.\w+)?|thumbs\.db|desktop\.ini|.*{PHOTO_EXTENSION}")

    def is_output(path: Path) -> bool:
        return path in studies or (path.is_relative_to(folder) and path.suffix in (".zarr", ".groundvec-partial"))

    return [file for file in files if not other.fullmatch(file.name) and not any(map(is_output, file.parents))]


@dataclass(frozen=True)
class _Source:
    """A file, or a folder of them."""

    path: Path
    files: list[Path]
    label: str | None

    def fingerprint(self) -> list[str]:
        digests = remembered_digests(self.files, "sha256")
        return [fingerprint(digests) if self.path.is_dir() else digests[0], self.label or stem(self.path)]


def _is_table(path: Path, columns: captions.Columns) -> bool:
    """By its name, unless its first line shows otherwise."""
    first = next((line for _, line in numbered_lines(path) if line.strip()), "")
    if columns.target or (columns.text or "").isdigit() or columns.is_header(first):
        return True
    return extension(path) in TABLES and not (first.count("\t") == 1 and re.match(prose.PHOTO_FIRST, first))


def _judged(chunks: Iterator[pl.DataFrame], name: object) -> Iterator[pl.DataFrame]:
    for number, chunk in enumerate(chunks):
        if not number:
            refuse_unless_text(chunk["text"], name)
        yield chunk


def sentence_column(sentences: list[Any]) -> pl.Series:
    for number, sentence in enumerate(sentences):
        if not isinstance(sentence, str) or (not sentence.isascii() and re.search("[\ud800-\udfff]", sentence)):
            raise GroundvecError(f"Sentence {number} is {sentence!r:.40}, not text.")
    return pl.Series("text", sentences, pl.String)


def names_a_file(item: object) -> bool:
    if not isinstance(item, str) or "\0" in item:
        return isinstance(item, os.PathLike)
    name = labelled(item)[1]
    return os.path.isfile(name) or extension(Path(name)) in _FILE_EXTENSIONS  # noqa: PTH113


def _parts(corpus: object) -> list[Any]:
    """Paths and frames. A list of strings is sentences, unless one is a file or named like one, or all are folders."""
    items = [as_list(item)[0] if hasattr(item, "columns") else item for item in as_list(corpus)]
    if isinstance(corpus, str) or any(isinstance(item, os.PathLike | pl.DataFrame) for item in items):
        return items
    if items and all(isinstance(item, list | tuple) for item in items):
        return [pl.DataFrame({"tokens": [sentence_column(list(tokens)).to_list() for tokens in items]})]
    are_folders = items and all(isinstance(item, str) and exists(labelled(item)[1]) for item in items[:100])
    return items if are_folders or any(map(names_a_file, items[:100])) else [sentence_column(items)]


class Corpus:
    """One or more corpora, which can be read any number of times."""

    def __init__(
        self,
        corpus: CorpusInput,
        text_column: str | None = None,
        image_column: str | None = None,
        split: Split = "auto",
        target_column: str | None = None,
        is_judged: bool = True,
    ) -> None:
        """If it `is_judged`, what is not running text is refused. That is for rows that are yet to be encoded."""
        check_choice("split", split, Split)
        self._columns, self._split = captions.Columns(text_column, image_column, target_column), split
        self.target_column = target_column
        self.is_judged = is_judged and split != "lines"
        self._parts: list[_Source | pl.DataFrame] = []
        for part in _parts(corpus):
            if isinstance(part, pl.Series):  # sentences, which can go wrong as a plain file's lines can
                if self.is_judged:
                    refuse_unless_text(part, "The list of sentences", is_plain=True)
                part = part.to_frame()
            if not isinstance(part, pl.DataFrame):
                label, name = labelled(part)
                part = _Source(path := existing(name), _corpus_files(path) if path.is_dir() else [path], label)
            self._parts.append(part)
        sources = [part for part in self._parts if isinstance(part, _Source)]
        self.paths = [source.path for source in sources]
        self.watch = Watch.of(file for source in sources for file in source.files)
        self.name = ", ".join(map(str, self.paths)) or "the corpus"
        self.image_clash: str | None = None  # two images with one id, as far as is known

    def _table_rows(self, chunks: Iterator[pl.DataFrame], name: object) -> Iterator[pl.DataFrame]:
        chunks = _judged(chunks, name) if self.is_judged else chunks
        return map(prose.split_rows, chunks) if self._split == "sentences" else chunks

    def _file_chunks(self, path: Path, is_quiet: bool) -> Iterator[pl.DataFrame]:
        kind, columns = extension(path), self._columns
        if kind == ".parquet":
            return self._table_rows(captions.frame_chunks(captions.parquet_frames(path, columns), columns, path), path)
        if language := kind not in TABLES and prose.wikipedia_language(path):
            return map(text_frame, prose.wikipedia_sentences(path, language))
        if kind in _JSON or kind in WORKBOOKS or _is_table(path, columns):
            read = captions.json_captions if kind in _JSON else captions.table_captions
            return self._table_rows(captions.frames(read(path, columns)), path)
        return prose.text_chunks(path, self._split, self.is_judged, is_quiet)

    def _tidy_chunks(self, part: _Source | pl.DataFrame, folders: ImageFolders | None) -> Iterator[pl.DataFrame]:
        if isinstance(part, pl.DataFrame):
            chunks = self._table_rows(captions.frame_chunks(iter([part]), self._columns, "The corpus"), "The corpus")
            return (tidy_rows(chunk, "corpus", folders=folders) for chunk in chunks)
        is_folder = part.path.is_dir()
        chunks = chain.from_iterable(self._file_chunks(file, is_quiet=is_folder) for file in part.files)
        if is_folder:  # its files may be tiny
            chunks = (pl.concat(batch, how="diagonal") for batch in batched(chunks, text_size))
        return (tidy_rows(chunk, stem(part.path), part.label, folders) for chunk in chunks)

    def chunks(self, compare_images: bool = False) -> Iterator[pl.DataFrame]:
        """With `compare_images`, a whole pass sets `image_clash`, at a little memory for each image."""
        folders, names_targets = ImageFolders() if compare_images else None, set()
        for part in self._parts:
            name, rows = str(part.path) if isinstance(part, _Source) else "The corpus", 0
            for chunk in self._tidy_chunks(part, folders):
                chunk = chunk.filter(pl.col("text") != "")
                longest = chunk.select(pl.col("text").str.len_chars().max()).item() or 0
                limits.check_limit(longest, limits.LINE_CHARACTERS, f"{name}: a sentence", "characters")
                names_targets.add(TARGETS in chunk.columns)
                if len(names_targets) > 1 or (TARGETS in chunk.columns and chunk[TARGETS].has_nulls()):
                    raise GroundvecError(f"Only some rows of {self.name} name their targets. Use those on their own.")
                rows += chunk.height
                if chunk.height:
                    yield chunk
            if not rows:
                raise GroundvecError(f"{name} is empty: it holds no sentence.")
        self.image_clash = self.image_clash or (folders.clash() if folders else None)

    def named_words(self) -> list[str] | None:
        """The targets that the rows name, as written, if they name any."""
        words: dict[str, None] = {}
        for chunk in self.chunks():
            if TARGETS not in chunk.columns:
                return None
            words |= dict.fromkeys(chunk[TARGETS].explode().drop_nulls().unique(maintain_order=True))
        return list(words)

    def fingerprint(self) -> str:
        """Of the files and of how they are read, which is quicker than reading them."""
        parts = [part.fingerprint() if isinstance(part, _Source) else part.write_json() for part in self._parts]
        return fingerprint([parts, self._columns, self._split, *filter(None, [self._columns.target])])
