"""Plain text and Wikipedia dumps, as sentences."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile
from pathlib import Path
from xml.etree.ElementTree import ParseError

import polars as pl

from ...choices import Split
from ...errors import GroundvecError
from ..console.progress import log
from ..inputs.image_ids import PHOTO_EXTENSION
from ..inputs.text import line_blocks, open_bytes, opening
from .chunks import CHUNK_SIZE, batched, text_frame
from .looks import refuse_unless_text
from .tokens import NO_SPACES, is_treebank, treebank_sentences
from .wrapping import Wrapping

PHOTO_FIRST = rf'(?i)^"?([^\t,;|"]*?{PHOTO_EXTENSION})(?:#\d+)?"?[\t ,;|]+'
_ID_AND_TAB = r"^(\S*\d\S*)\t+"
_CODE_FIRST = r"^(\d+[.):,]?|[[:alpha:]_-]*\d[\w.#-]{4,}|[[:alpha:]_-]{2,}\d+) +"
_PARAGRAPH_CHARACTERS = 300
# sentencex takes "im 19. Jahrhundert" for two sentences.
_GERMAN_ORDINAL = re.compile(r"(?i)\b(am|im|vom|zum|zur|beim|der|die|das|den|dem|des) \d{1,3}\. *$")
_COMMON_WORDS = {
    "en": "the and of is a in to with",
    "de": "der die und das ist mit dem nicht",
    "es": "el los y las una con por del",
    "fr": "le les et une est des dans du",
    "it": "il di che è gli per della non",
    "nl": "het een van zijn niet op voor met",
    "ru": "и в не на что с по он",
}


def _sentences(paragraphs: list[str], language: str) -> list[str]:
    from sentencex import segment

    sentences: list[str] = []
    for paragraph in paragraphs:
        for number, part in enumerate(segment(language, paragraph)):
            goes_on = number and language == "de" and _GERMAN_ORDINAL.search(sentences[-1][-20:])
            sentences.append(sentences.pop() + part if goes_on else part)
    return sentences


def _language(text: str) -> str:
    """Where a sentence ends depends on the language's abbreviations and ordinals. English wins a tie."""
    counts = Counter(text.lower().split())
    return max(_COMMON_WORDS, key=lambda language: sum(counts[word] for word in _COMMON_WORDS[language].split()))


def split_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each sentence, with the other columns of the row that held it."""
    language = _language(rows["text"].head(100).str.slice(0, 2000).str.join(" ").item())
    sentences = [_sentences([text], language) for text in rows["text"].fill_null("")]
    return rows.with_columns(text=pl.Series(sentences, dtype=pl.List(pl.String))).explode("text")


def _holds_paragraphs(lines: list[str]) -> bool:
    """Whether most of the text stands in long lines of three or more sentences."""
    long = [line for line in lines if len(line) > _PARAGRAPH_CHARACTERS]
    return 2 * sum(len(line) for line in long if len(_sentences([line], "en")) >= 3) > sum(map(len, lines))


def _id_pattern(lines: pl.Series, split: Split) -> str | None:
    """What stands before the sentence in nearly every line, if anything does."""
    for pattern in (PHOTO_FIRST, _ID_AND_TAB, _CODE_FIRST)[: 1 if split == "lines" else 3]:
        ids = lines.str.extract(pattern).drop_nulls()
        rest = lines.filter(lines.str.contains(pattern)).str.replace(pattern, "").str.strip_chars()
        if len(ids) <= (0.5 if pattern == PHOTO_FIRST else 0.8) * len(lines) or rest.str.contains("\t").any():
            continue
        if pattern == PHOTO_FIRST:
            return pattern
        # A sentence may start with a number too, but then the numbers neither differ throughout nor count up.
        numbers = ids.str.strip_chars(".):,").cast(pl.Int64, strict=False).drop_nulls()
        are_ids = len(ids) >= 3 and ids.is_unique().all() and (numbers.diff().drop_nulls() == 1).all()
        are_ids = are_ids and not (len(numbers) and numbers.is_between(1000, 2100).all())  # years
        if 2 * rest.str.contains(rf"\s\D|{NO_SPACES}").sum() > len(rest) and (pattern == _ID_AND_TAB or are_ids):
            return pattern
    return None


def _without_ids(lines: pl.DataFrame, pattern: str) -> pl.DataFrame:
    """Only a photo's name is taken for an image. A bare number is as likely to be the line's own."""
    lines = lines.filter(~pl.col("text").str.starts_with("```"))
    text = pl.col("text").str.replace(pattern, "")
    if pattern != PHOTO_FIRST:
        return lines.select(text)
    return lines.select(text.str.replace(r'^"([^"]*)"\s*$', "${1}"), image=pl.col("text").str.extract(pattern))


def _line_blocks(path: Path) -> Iterator[list[str]]:
    for number, lines in line_blocks(path):
        if number == 1:  # further down, a line that starts with # is as likely to be a sentence
            lines = list(dropwhile(lambda line: not line.strip() or re.match(r"\s*#+( |$)", line), lines))
        yield lines


def _frames(texts: Iterable[str]) -> Iterator[pl.DataFrame]:
    return map(text_frame, batched(texts, len))


def text_chunks(path: Path, split: Split, is_judged: bool, is_quiet: bool) -> Iterator[pl.DataFrame]:
    """A file that is no table. Its opening lines show how it is laid out."""
    blocks = _line_blocks(path)
    first = next(filter(None, blocks), [])
    head, blocks = [line for _, line in opening(enumerate(first), 1000)], chain([first], blocks)
    if is_treebank(head):
        return _frames(treebank_sentences(path))
    filled = text_frame([line for line in head if line.strip()])
    chunks: Iterator[pl.DataFrame] = map(text_frame, blocks)
    if pattern := _id_pattern(filled["text"], split):
        title = text_frame(head)["text"].str.contains(pattern).arg_max()
        chunks = (_without_ids(chunk, pattern) for chunk in chain([next(chunks)[title:]], chunks))
        filled = _without_ids(filled, pattern)
    if split == "lines":
        return chunks
    if is_judged:
        refuse_unless_text(filled["text"], path, is_plain=True)
    if wrapping := not pattern and Wrapping.of(head):
        chunks = _frames(wrapping.paragraphs(chain.from_iterable(blocks), path))
    elif split == "auto" and not _holds_paragraphs(filled["text"].to_list()):
        return chunks
    if split == "auto" and not is_quiet:
        log.info("%s holds paragraphs, so they are split into sentences; --split lines takes it line by line.", path)
    return map(split_rows, chunks)


def wikipedia_language(path: Path) -> str | None:
    """The dump's language, or None if the file is no dump."""
    with open_bytes(path) as file:
        opening = re.match(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<mediawiki[^>]*>", file.read(2000))
    language = opening and re.search(rb'xml:lang="([\w-]+)"', opening[0])
    return opening and (language[1].decode() if language else "en")


def wikipedia_sentences(path: Path, language: str) -> Iterator[list[str]]:
    from gensim.corpora.wikicorpus import extract_pages, filter_wiki

    paragraphs: list[str] = []
    size = 0
    with open_bytes(path) as file:
        try:
            for _, markup, _ in extract_pages(file, filter_namespaces=("0",)):
                lines = re.sub(r"'{2,}", "", filter_wiki(markup or "")).splitlines()
                # Headings, lists, redirects, and what is left of tables and categories, are not prose.
                paragraphs += [line for line in lines if re.match(r"[^=*#:;|!{\s].*[.!?。！？।؟]\W{0,2}\s*$", line)]
                if (size := size + len(markup or "")) > CHUNK_SIZE:
                    yield _sentences(paragraphs, language)
                    paragraphs, size = [], 0
        except (ParseError, ValueError) as error:
            raise GroundvecError(f"{path} is not a whole Wikipedia dump: {error}.") from error
    yield _sentences(paragraphs, language)
