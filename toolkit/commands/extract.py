"""The `extract` command."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from ...choices import Contexts, DeviceName, Modality, Precision, Split, Subwords
from ...errors import GroundvecError
from ..artifacts.identity import fingerprint
from ..artifacts.outputs import Output
from ..artifacts.paths import PathLike
from ..console.progress import log
from ..corpus.matching import Matcher
from ..corpus.reading import Corpus, CorpusInput
from ..extraction.job import Extraction
from ..extraction.model import Model
from ..extraction.settings import Layers, Pooling, choose_layers
from ..extraction.summary import log_profile
from ..extraction.task import Task
from ..extraction.templates import read_templates
from ..extraction.windows import RowChoice
from ..images.features import FeatureInput, open_features
from ..images.source import image_source
from ..inputs.arguments import ColumnNames, as_list, parse_shard, refuse_unused_columns
from ..inputs.datasets import Benchmarks, benchmark_words
from ..inputs.words import Words
from ..runtime.cluster import open_cluster
from ..runtime.hardware import Hardware
from ..runtime.threads import uses_threads
from ..stores.groups import VECTORS
from ..stores.samples import sample_record
from ..stores.vectors import Vectors
from .boundary import checks_arguments
from .export import export_model
from .models import require_features
from .targets import keeps_case, open_corpus, own_words, with_forms


def _warn_if_drawn_for_others(corpus: Corpus, words: list[str]) -> None:
    for path in corpus.paths:
        if (record := sample_record(path)) and record.job["words"] != fingerprint(words):
            log.warning("%s was drawn for other words than the default ones. Pass the same --words or -b here.", path)


@checks_arguments
@uses_threads
def extract(
    model: PathLike | Model,
    corpus: CorpusInput | None = None,
    output: PathLike | None = None,
    *,
    words: Words | None = None,
    benchmarks: Benchmarks = None,
    features: FeatureInput = None,
    layers: Layers = None,
    subwords: Subwords = "mean",
    contexts: Contexts = "mean",
    modality: Modality = "lang",
    alone: bool = False,
    templates: str | Sequence[str] | None = None,
    cased: bool = False,
    columns: ColumnNames = None,
    skip_missing_images: bool = False,
    text_column: str | None = None,
    image_column: str | None = None,
    target_column: str | None = None,
    split: Split = "auto",
    checkpoint: PathLike | None = None,
    random_weights: bool = False,
    device: DeviceName = "auto",
    precision: Precision = "auto",
    threads: int | None = None,
    batch_tokens: int | None = None,
    shard: str | tuple[int, int] | None = None,
    ray: bool | str = False,
    profile: bool = False,
    trace: PathLike | None = None,
    overwrite: bool = False,
) -> Vectors:
    """Pool each word's states over its occurrences in `corpus`, at every chosen layer, in one pass.

    With `output` the vectors go to a Zarr store, and a stopped call goes on where it was. With `alone` each word
    is encoded by itself, and with `templates` in the slot of each, without a corpus.
    """
    if bool(slots := read_templates(templates, alone)) == bool(as_list(corpus)):
        raise GroundvecError("Give a corpus, or --alone or --template to do without one, but not both.")
    if trace and (ray or Path(trace).exists()):
        raise GroundvecError(
            "--trace cannot follow work on Ray." if ray else f"{trace} exists. Choose another file for --trace."
        )
    if isinstance(model, str) and Path(model).suffix in (".txt", ".parquet", ".csv", ".tsv", ".json", ".gz"):
        raise GroundvecError(f"{model} looks like a corpus. The model comes first: extract MODEL CORPUS.")
    reader = None if slots or corpus is None else open_corpus(corpus, text_column, image_column, split, target_column)
    target = Output(Path(output), VECTORS, overwrite, reader.paths if reader else []) if output else None
    if target:
        target.check()
    refuse_unused_columns(columns, words)
    part, regions, cased = parse_shard(shard), open_features(features), keeps_case(reader, cased)
    own = own_words(words, benchmarks, reader, cased, columns)
    targets = with_forms(own or benchmark_words(benchmarks, cased, columns), reader)
    if reader and not own and not as_list(benchmarks):
        _warn_if_drawn_for_others(reader, targets.words)
    if isinstance(model, Model):
        if checkpoint or random_weights or threads or (device, precision) != ("auto", "auto"):
            raise GroundvecError(
                "A loaded model keeps its weights, device, precision and threads. Set them in load_model."
            )
    else:
        require_features(model, regions is not None)
        folder = export_model(model, checkpoint=checkpoint, random_weights=random_weights)
        model = Model(folder, Hardware(device, precision, threads))
    pooling = Pooling(choose_layers(layers, model.manifest, subwords), subwords, contexts, modality)
    images, choice = image_source(model.manifest, regions), RowChoice(reader, regions, skip_missing_images, part, slots)
    with (
        model.profiled(Path(trace)) if trace else nullcontext(model) as model,
        open_cluster(ray, model.hardware.wanted_device) as cluster,
    ):
        job = Extraction.of(Task(model, Matcher(*targets), pooling, images, batch_tokens), choice, cluster)
        vectors = job.run(target)
    if profile:
        log_profile(job.timings, vectors.record.summary)
    return vectors
