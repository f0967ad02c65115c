"""The corpus and the target words that `sample`, `extract` and `run` are given."""

from ...choices import Split
from ..corpus.reading import Corpus, CorpusInput
from ..inputs.arguments import ColumnNames, as_list
from ..inputs.datasets import Benchmarks
from ..inputs.words import Vocabulary, Words, read_vocabulary
from ..stores.samples import stated_record


def open_corpus(
    corpus: CorpusInput,
    text_column: str | None = None,
    image_column: str | None = None,
    split: Split = "auto",
    target_column: str | None = None,
    is_judged: bool = True,
) -> Corpus:
    """With what its samples know of the corpora that they were drawn from, which were judged at that time."""
    opened = Corpus(corpus, text_column, image_column, split, target_column, is_judged)
    records = [record for path in opened.paths if (record := stated_record(path))]
    opened.image_clash = next(filter(None, (record.image_clash for record in records)), None)
    opened.is_judged &= not records or len(records) < len(opened.paths)
    return opened


def own_words(
    words: Words | None, benchmarks: Benchmarks, corpus: Corpus | None, cased: bool, columns: ColumnNames
) -> Vocabulary | None:
    """The word list or, if there are no benchmarks either, the words that the corpus's rows name."""
    if words is not None:
        return read_vocabulary(words, cased, columns)
    if not corpus or as_list(benchmarks) or not (named := corpus.named_words()):
        return None
    # A sample knows how its words were matched when it was drawn.
    jobs = [record.job for path in corpus.paths if (record := stated_record(path))]
    forms = {word: own for job in jobs for word, own in (job.get("forms") or {}).items()}
    return read_vocabulary({word: forms.get(word) for word in named}, cased or any(job.get("cased") for job in jobs))
