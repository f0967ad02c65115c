"""Tokenised corpora, as the running text that models were trained on."""

import re
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path

import regex

from ...errors import GroundvecError, first_line
from ..inputs.text import numbered_lines
from ..runtime import limits

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Tibetan}"
NO_SPACES = rf"[{UNSPACED_SCRIPTS}\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}ー、。，！？：；「」（）]"
_BETWEEN_UNSPACED = regex.compile(rf"(?<={NO_SPACES}) (?={NO_SPACES})")
_SENTENCE_LIKE = regex.compile(rf"\S\s+\S|{NO_SPACES}[。！？]|[{UNSPACED_SCRIPTS}]{{5}}|{NO_SPACES}{{15}}")
_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}", "``": '"', "''": '"'}
_ADDED_SPACE = re.compile(
    r" (?=(?:[.,!?;:%)\]}”…]+|n['’]t|['’](?:s|re|ve|ll|d|m))(?: |$))|(?<=[(\[{“¿¡]) ", re.IGNORECASE
)
_TREEBANK_LINE = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")


def close_up(text: str) -> str:
    """Without the spaces that joining has put into a script that has none."""
    return text if text.isascii() else _BETWEEN_UNSPACED.sub("", text)


def untokenised(tokens: list[str]) -> str:
    text = _ADDED_SPACE.sub("", " ".join(_ESCAPES.get(token, token) for token in map(str.strip, tokens) if token))
    return close_up(re.sub(r'" (.*?) "', r'"\1"', text) if '"' in text else text)


def are_tokens(lists: list[list[str]]) -> bool:
    """Whether each list is the tokens of one sentence, rather than several captions."""
    items = list(islice((item for items in lists for item in items), 5000))
    return 2 * sum(bool(_SENTENCE_LIKE.search(item)) for item in items) < len(items)


def is_treebank(lines: list[str]) -> bool:
    rows = [line for line in lines if line.strip() and not line.startswith("#")]
    return 2 * sum(bool(_TREEBANK_LINE.fullmatch(row)) for row in rows) > len(rows)


def _surface(block: list[str]) -> str:
    """From the tokens. One such as `zum` stands for the words that follow it, `zu` and `dem`."""
    from conllu import parse_token_and_metadata

    tokens, covered = [], 0
    for token in parse_token_and_metadata("\n".join(block)):
        first, kind, last = token["id"] if isinstance(token["id"], tuple) else (token["id"], "-", token["id"])
        if kind == "-" and first > covered:
            tokens.append((token["form"], (token.get("misc") or {}).get("SpaceAfter") != "No"))
            covered = last
    if all(has_space for _, has_space in tokens):
        return untokenised([form for form, _ in tokens])
    return "".join(form + " " * has_space for form, has_space in tokens)


def treebank_sentences(path: Path) -> Iterator[str]:
    """CoNLL-U. A sentence's own `# text` line is what its annotators saw."""
    from conllu.exceptions import ParseException

    for is_filled, lines in groupby(numbered_lines(path), lambda entry: bool(entry[1].strip())):
        numbers, block = zip(*islice(lines, limits.LINE_CHARACTERS), strict=True)
        texts = [found[1] for line in block if line[:1] == "#" and (found := re.match(r"#\s*text\s*=(.*\S)", line))]
        starts = [number for number, line in zip(numbers, block, strict=True) if line.startswith("1\t")]
        if len(starts) > 1:
            raise GroundvecError(f"{path}, line {starts[1]}: in CoNLL-U an empty line must end each sentence.")
        try:
            yield from texts[:1] or ([_surface(list(block))] if is_filled else [])
        except (ParseException, KeyError, TypeError) as error:
            raise GroundvecError(f"{path}, from line {numbers[0]}: not CoNLL-U ({first_line(error)}).") from error
