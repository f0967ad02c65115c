"""The `sample` command."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from ...choices import Split
from ...errors import GroundvecError
from ..artifacts.identity import fingerprint
from ..artifacts.jobs import Job
from ..artifacts.outputs import Output
from ..artifacts.paths import PathLike
from ..console.progress import log
from ..corpus.chunks import SCHEMA, TARGETS
from ..corpus.matching import Matcher
from ..corpus.reading import Corpus, CorpusInput
from ..corpus.sampling import Quota, describe_sample, draw, only_for
from ..images.features import FeatureInput, ImageIndex, open_features
from ..images.locating import ImageLocator
from ..inputs.arguments import ColumnNames, as_list, refuse_unused_columns
from ..inputs.datasets import Benchmarks, PairSets, benchmark_words, benchmarks_at_hand, load_benchmarks
from ..inputs.image_ids import refuse_clash
from ..inputs.words import Vocabulary, Words
from ..runtime.threads import uses_threads
from ..stores.samples import SAMPLE, SampleRecord, rows_digest, sample_record, write_sample
from .boundary import checks_arguments
from .targets import keeps_case, open_corpus, own_words, with_forms


@dataclass(frozen=True)
class SampleJob(Job):
    corpus: str
    words: str
    per_word: int
    seed: int | None
    features: str
    capped: bool = False
    cased: bool = False
    forms: dict[str, list[str]] | None = None
    corpus_reading: int = 1  # raise it in `Sampling.job` whenever some corpus comes to be read or matched otherwise


@dataclass(frozen=True)
class Sampling:
    """A `sample` command whose inputs are known, so that `run` can ask whether a sample is current."""

    corpus: Corpus
    vocabulary: Vocabulary
    quota: Quota
    images: ImageIndex
    skip_missing_images: bool

    @cached_property
    def job(self) -> SampleJob:
        # Features change which rows are drawn only by dropping some.
        dropping = [(tie, keys, (counts > 0).tolist()) for tie, keys, counts in self.images if self.skip_missing_images]
        settings = self.quota.per_word, self.quota.seed, fingerprint(dropping)
        words, cased, forms = self.vocabulary
        spelling = self.quota.capped, cased, dict(forms) or None
        return SampleJob(self.corpus.fingerprint(), fingerprint(words), *settings, *spelling, corpus_reading=2)

    @cached_property
    def drawn(self) -> tuple[pl.DataFrame, dict[str, int]]:
        """The rows, and the corpus's rows per source."""
        matcher = Matcher(*self.vocabulary)
        if not self.images:
            return draw(self.corpus, matcher, self.quota)
        locator = ImageLocator(self.images, matcher, self.skip_missing_images)
        drawn = draw(self.corpus, matcher, self.quota, locator.usable)
        refuse_clash(self.corpus.image_clash)
        locator.report_skipped()
        return drawn

    def is_current(self, output: Output) -> bool:
        """An earlier release's sample is current if it holds the very rows that would be drawn now."""
        record = sample_record(output.path)
        if (
            record
            and self.job.differences(record.job) == ["corpus_reading"]
            and record.rows == rows_digest(self.drawn[0])
        ):
            return output.is_current(replace(self.job, corpus_reading=record.job.get("corpus_reading", 1)))
        return output.is_current(self.job)

    def extends(self, path: Path) -> bool:
        """Whether the sample there is this one but for some new words, so that replacing it loses nothing."""
        record = sample_record(path)
        changed = set(self.job.differences(record.job)) if record and record.format_version == 2 else set()
        if "words" not in changed or not changed <= {"words", "forms"}:
            return False
        earlier = pl.read_parquet(path, columns=[*SCHEMA, TARGETS], glob=False)
        return only_for(self.drawn[0], earlier[TARGETS].explode().unique()).equals(earlier)

    def write(self, output: Output, pair_sets: PairSets) -> pl.DataFrame:
        rows, totals = self.drawn
        summary = describe_sample(rows, self.vocabulary, pair_sets, totals).to_dicts()
        version = 2 if TARGETS in rows.columns else 1
        record = SampleRecord(self.job.record(), totals, summary, rows_digest(rows), version, self.corpus.image_clash)
        output.write(lambda draft: write_sample(draft.path, rows, record), self.corpus.watch)
        return rows


def sample_summary(path: Path) -> pl.DataFrame:
    """`describe_sample` of a sample's file, as it was drawn."""
    return pl.DataFrame(record.summary if (record := sample_record(path)) else None)


@checks_arguments
@uses_threads
def sample(
    corpus: CorpusInput,
    output: PathLike | None = None,
    *,
    words: Words | None = None,
    benchmarks: Benchmarks = None,
    per_word: int = 100,
    seed: int = 0,
    in_order: bool = False,
    capped: bool = False,
    cased: bool = False,
    columns: ColumnNames = None,
    features: FeatureInput = None,
    skip_missing_images: bool = False,
    text_column: str | None = None,
    image_column: str | None = None,
    target_column: str | None = None,
    split: Split = "auto",
    overwrite: bool = False,
) -> pl.DataFrame:
    """The union, over the words, of the first `per_word` rows that hold each, in a seeded order or the file's.

    Returns the columns `text`, `image` and `source`, and writes them as Parquet if `output` is given.
    With `capped` or `target_column`, `drawn_for` lists the words that `extract` is to pool in each row.
    With `features`, every row that holds a word must have its image there, unless `skip_missing_images`.
    """
    reader = open_corpus(corpus, text_column, image_column, split, target_column)
    target = Output(Path(output), SAMPLE, overwrite, reader.paths) if output else None
    if target:
        if target.path.suffix.lower() != ".parquet":
            raise GroundvecError(f"A sample is a Parquet file, so its name must end in .parquet, unlike {output}.")
        target.check()
    refuse_unused_columns(columns, words)
    own = own_words(words, benchmarks, reader, cased := keeps_case(reader, cased), columns)
    targets = with_forms(own or benchmark_words(benchmarks, cased, columns), reader)
    index = regions.index if (regions := open_features(features)) else []
    quota = Quota(per_word, None if in_order else seed, bool(capped))
    sampling = Sampling(reader, targets, quota, index, skip_missing_images)
    if not target:
        return sampling.drawn[0]
    pair_sets = load_benchmarks(
        benchmarks if as_list(benchmarks) else benchmarks_at_hand(), cased=True, columns=columns
    )
    rows = sampling.write(target, pair_sets)
    log.info("Wrote %s. Pairs are counted in %s.", output, ", ".join(pair_sets))
    return rows
