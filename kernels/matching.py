"""Finds whole words in text by walking a trie from each boundary."""

import numba
import numpy as np

from .compiling import cpu_kernel

# Character classes. UNSEEN marks code points that the caller has not classified yet.
UNSEEN, OTHER, SPACE, LETTER, UNSPACED = range(5)


@numba.njit(inline="always")
def _is_boundary(outside: int, inside: int) -> bool:
    return outside != LETTER or inside == UNSPACED


@numba.njit(inline="always")
def _starts_negation(text: np.ndarray, classes: np.ndarray, at: int, end: int) -> bool:
    """Whether the text before `at` is the front of an "n't" form."""
    if at + 2 > end or text[at - 1] != ord("n") or text[at + 1] != ord("t"):
        return False
    return (text[at] == ord("'") or text[at] == ord("’")) and (at + 2 == end or classes[text[at + 2]] != LETTER)


@cpu_kernel
def find_words(
    text: np.ndarray,
    row_bounds: np.ndarray,
    classes: np.ndarray,
    edge_bounds: np.ndarray,
    edge_labels: np.ndarray,
    edge_targets: np.ndarray,
    node_words: np.ndarray,
    found: np.ndarray,
) -> int:
    """Fill `found` with (row, word, start, stop) for each match, and return how many there are, even if more.

    `text` holds the rows' code points, with one separator after each. Node n of the trie has the sorted edges
    edge_bounds[n]:edge_bounds[n + 1], and ends the word node_words[n], or -1. A space matches any run of spaces.
    """
    count = 0
    for row in range(len(row_bounds) - 1):
        begin, end = row_bounds[row], row_bounds[row + 1] - 1
        for start in range(begin, end):
            if start > begin and not _is_boundary(classes[text[start - 1]], classes[text[start]]):
                continue
            node, at = 0, start
            while at < end:
                label = text[at]
                at += 1
                if classes[label] == SPACE:
                    label = ord(" ")
                    while node and at < end and classes[text[at]] == SPACE:
                        at += 1
                low, high = edge_bounds[node], edge_bounds[node + 1]
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (middle, high) if edge_labels[middle] <= label else (low, middle)
                if low == high or edge_labels[low] != label:
                    break
                node = edge_targets[low]
                if node_words[node] < 0 or _starts_negation(text, classes, at, end):
                    continue
                if at == end or _is_boundary(classes[text[at]], classes[text[at - 1]]):
                    if count < len(found):
                        found[count, 0], found[count, 1] = row, node_words[node]
                        found[count, 2], found[count, 3] = start - begin, at - begin
                    count += 1
    return count
