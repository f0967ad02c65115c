"""Plain text and Wikipedia dumps, as sentences."""

import re
from collections.abc import Iterator
from itertools import dropwhile, islice
from pathlib import Path
from xml.etree.ElementTree import ParseError

from ...errors import GroundvecError
from ..console.progress import log
from ..inputs.text import line_blocks, numbered_lines, open_bytes

_PARAGRAPH_CHARACTERS = 300


def _sentences(paragraphs: list[str], language: str) -> list[str]:
    from sentencex import segment

    return [sentence for paragraph in paragraphs for sentence in segment(language, paragraph)]


def holds_paragraphs(path: Path) -> bool:
    """Whether most of the opening text stands in long lines of three or more sentences."""
    lines = [line for _, line in islice(numbered_lines(path), 1000)]
    long = [line for line in lines if len(line) > _PARAGRAPH_CHARACTERS]
    in_paragraphs = sum(len(line) for line in long if len(_sentences([line], "en")) >= 3)
    if found := 2 * in_paragraphs > sum(map(len, lines)):
        log.info("%s holds paragraphs, so they are split into sentences; --split lines keeps them whole.", path)
    return found


def text_sentences(path: Path, split: bool) -> Iterator[list[str]]:
    for number, lines in line_blocks(path):
        if number == 1:  # further down, a line that starts with # is as likely to be a sentence
            lines = list(dropwhile(lambda line: not line.strip() or re.match(r"\s*#+( |$)", line), lines))
        yield _sentences(lines, "en") if split else lines


def wikipedia_language(path: Path) -> str | None:
    """The dump's language, or None if the file is no dump."""
    with open_bytes(path) as file:
        opening = re.match(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<mediawiki[^>]*>", file.read(2000))
    language = opening and re.search(rb'xml:lang="([\w-]+)"', opening[0])
    return opening and (language[1].decode() if language else "en")


def wikipedia_sentences(path: Path, language: str) -> Iterator[list[str]]:
    from gensim.corpora.wikicorpus import extract_pages, filter_wiki

    paragraphs: list[str] = []
    with open_bytes(path) as file:
        try:
            for _, markup, _ in extract_pages(file, filter_namespaces=("0",)):
                lines = re.sub(r"'{2,}", "", filter_wiki(markup or "")).splitlines()
                # Headings, lists, redirects, and what is left of tables and categories, are not prose.
                paragraphs += [line for line in lines if re.match(r"[^=*#:;|!{\s].*[.!?。！？।؟]\W{0,2}\s*$", line)]
                if len(paragraphs) > 5000:
                    yield _sentences(paragraphs, language)
                    paragraphs = []
        except (ParseError, ValueError) as error:
            raise GroundvecError(f"{path} is not a whole Wikipedia dump: {error}.") from error
    yield _sentences(paragraphs, language)
