"""The corpus and the target words that `sample`, `extract` and `run` are given."""

from typing import Any

from ...choices import Split
from ...errors import GroundvecError
from ..corpus.reading import Corpus, CorpusInput
from ..inputs.arguments import ColumnNames, as_list
from ..inputs.datasets import Benchmarks
from ..inputs.words import Vocabulary, Words, normal_word, read_vocabulary
from ..stores.samples import SampleRecord, stated_record


def _sample_records(corpus: Corpus) -> list[SampleRecord]:
    return [record for path in corpus.paths if (record := stated_record(path))]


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
    records = _sample_records(opened)
    opened.image_clash = next(filter(None, (record.image_clash for record in records)), None)
    opened.is_judged &= not records or len(records) < len(opened.paths)
    return opened


def _sample_jobs(corpus: Corpus | None) -> list[dict[str, Any]]:
    return [record.job for record in _sample_records(corpus)] if corpus else []


def keeps_case(corpus: Corpus | None, cased: bool) -> bool:
    """A sample knows how its words were matched when it was drawn."""
    jobs = _sample_jobs(corpus)
    if cased and any(job.get("capped") and not job.get("cased") for job in jobs):
        raise GroundvecError(
            "The sample was capped without --cased, so it does not tell the cases apart. Draw it again."
        )
    return cased or any(job.get("cased") for job in jobs)


def own_words(
    words: Words | None, benchmarks: Benchmarks, corpus: Corpus | None, cased: bool, columns: ColumnNames
) -> Vocabulary | None:
    """The word list or, if there are no benchmarks either, the words that the corpus's rows name."""
    if words is not None:
        return read_vocabulary(words, cased, columns)
    if not corpus or as_list(benchmarks) or not (named := corpus.named_words()):
        return None
    return read_vocabulary(named, cased)


def with_forms(targets: Vocabulary, corpus: Corpus | None) -> Vocabulary:
    """A word without forms of its own has those that its sample was drawn with."""
    drawn = {word: own for job in _sample_jobs(corpus) for word, own in (job.get("forms") or {}).items()}
    targets = Vocabulary(targets.words, targets.cased, drawn | dict(targets.forms)).only(targets.words)
    if corpus and corpus.target_column and targets.forms:
        named = {normal_word(word, targets.cased) for word in corpus.named_words() or []}.difference(targets.words)
        for word, own in targets.forms.items():
            if forms := named.intersection(own):
                raise GroundvecError(
                    f"Rows name {min(forms)!r} as their target, which is a form. Let them name {word!r}."
                )
    return targets
