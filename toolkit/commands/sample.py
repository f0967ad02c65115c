"""The `sample` command."""

from dataclasses import dataclass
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
from ..corpus.matching import Matcher
from ..corpus.reading import Corpus, CorpusInput
from ..corpus.sampling import Quota, describe_sample, draw
from ..images.features import FeatureInput, ImageIndex, open_features
from ..images.locating import ImageLocator
from ..inputs.arguments import as_list
from ..inputs.datasets import Benchmarks, PairSets, benchmarks_at_hand, load_benchmarks, target_words
from ..inputs.words import Words
from ..runtime.threads import uses_threads
from ..stores.samples import SAMPLE, SampleRecord, rows_digest, sample_record, write_sample


@dataclass(frozen=True)
class SampleJob(Job):
    corpus: str
    words: str
    per_word: int
    seed: int | None
    features: str


@dataclass(frozen=True)
class Sampling:
    """A `sample` command whose inputs are known, so that `run` can ask whether a sample is current."""

    corpus: Corpus
    words: list[str]
    quota: Quota
    images: ImageIndex
    skip_missing_images: bool

    @cached_property
    def job(self) -> SampleJob:
        # Features change which rows are drawn only by dropping some.
        dropping = [(tie, keys, (counts > 0).tolist()) for tie, keys, counts in self.images if self.skip_missing_images]
        settings = self.quota.per_word, self.quota.seed, fingerprint(dropping)
        return SampleJob(self.corpus.fingerprint(), fingerprint(self.words), *settings)

    def draw(self) -> tuple[pl.DataFrame, dict[str, int]]:
        matcher = Matcher(self.words)
        if not self.images:
            return draw(self.corpus, matcher, self.quota)
        locator = ImageLocator(self.images, matcher, self.skip_missing_images)
        drawn = draw(self.corpus, matcher, self.quota, locator.usable)
        locator.report_skipped()
        return drawn

    def write(self, output: Output, pair_sets: PairSets) -> pl.DataFrame:
        rows, totals = self.draw()
        summary = describe_sample(rows, self.words, pair_sets, totals).to_dicts()
        record = SampleRecord(self.job.record(), totals, summary, rows_digest(rows))
        output.write(lambda draft: write_sample(draft.path, rows, record), self.corpus.watch)
        return rows


def sample_summary(path: Path) -> pl.DataFrame:
    """`describe_sample` of a sample's file, as it was drawn."""
    return pl.DataFrame(record.summary if (record := sample_record(path)) else None)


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
    features: FeatureInput = None,
    skip_missing_images: bool = False,
    text_column: str | None = None,
    image_column: str | None = None,
    split: Split = "auto",
    overwrite: bool = False,
) -> pl.DataFrame:
    """The union, over the words, of the first `per_word` rows that hold each, in a seeded order or the file's.

    Returns the columns `text`, `image` and `source`, and writes them as Parquet if `output` is given.
    With `features`, every row that holds a word must have its image there, unless `skip_missing_images`.
    """
    reader = Corpus(corpus, text_column, image_column, split)
    target = Output(Path(output), SAMPLE, overwrite, reader.paths) if output else None
    if target:
        if target.path.suffix.lower() != ".parquet":
            raise GroundvecError(f"A sample is a Parquet file, so its name must end in .parquet, unlike {output}.")
        target.check()
    targets, regions = target_words(words, benchmarks), open_features(features)
    index = regions.index if regions else []
    sampling = Sampling(reader, targets, Quota(per_word, None if in_order else seed), index, skip_missing_images)
    if not target:
        return sampling.draw()[0]
    pair_sets = load_benchmarks(benchmarks if as_list(benchmarks) else benchmarks_at_hand())
    rows = sampling.write(target, pair_sets)
    log.info("Wrote %s. Pairs are counted in %s.", output, ", ".join(pair_sets))
    return rows
