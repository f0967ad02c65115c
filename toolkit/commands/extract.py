"""The `extract` command."""

from contextlib import ExitStack
from pathlib import Path

from ...choices import Contexts, DeviceName, Modality, Precision, Split, Subwords
from ...errors import GroundvecError
from ..artifacts.paths import PathLike
from ..corpus.reading import Corpus, CorpusInput
from ..corpus.sampling import warn_if_drawn_for_others
from ..extraction.job import Extraction
from ..extraction.model import Model
from ..extraction.settings import Layers, Pooling, choose_layers, require_features
from ..extraction.summary import log_profile
from ..images.features import FeatureInput, open_features
from ..inputs.arguments import as_list, parse_shard
from ..inputs.datasets import Benchmarks, target_words
from ..inputs.words import Words
from ..stores.groups import store_output
from ..stores.vectors import Vectors
from .export import load_model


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
    skip_missing_images: bool = False,
    text_column: str | None = None,
    image_column: str | None = None,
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
    is encoded by itself, without a corpus.
    """
    if alone == bool(as_list(corpus)):
        raise GroundvecError("Give a corpus, or --alone to encode each word by itself, but not both.")
    if trace and (ray or Path(trace).exists()):
        raise GroundvecError(
            "--trace cannot follow work on Ray." if ray else f"{trace} exists. Choose another file for --trace."
        )
    if isinstance(model, str) and Path(model).suffix in (".txt", ".parquet", ".csv", ".tsv", ".json", ".gz"):
        raise GroundvecError(f"{model} looks like a corpus. The model comes first: extract MODEL CORPUS.")
    reader = None if alone or corpus is None else Corpus(corpus, text_column, image_column, split)
    target = store_output(Path(output), "vectors", overwrite, reader.paths if reader else []) if output else None
    if target:
        target.check()
    part, targets, regions = parse_shard(shard), target_words(words, benchmarks), open_features(features)
    if reader and words is None and not as_list(benchmarks):
        warn_if_drawn_for_others(reader, targets)
    if isinstance(model, Model):
        if checkpoint or random_weights or threads or (device, precision) != ("auto", "auto"):
            raise GroundvecError(
                "A loaded model keeps its weights, device, precision and threads. Set them in load_model."
            )
    else:
        require_features(model, regions is not None)
        model = load_model(
            model,
            checkpoint=checkpoint,
            random_weights=random_weights,
            device=device,
            precision=precision,
            threads=threads,
        )
    pooling = Pooling(choose_layers(layers, model.manifest), subwords, contexts, modality)
    with ExitStack() as stack:
        cluster = None
        if ray:
            from ..runtime.cluster import open_cluster

            cluster = stack.enter_context(open_cluster(ray, model.device_name))
        job = Extraction(model, reader, targets, pooling, regions, skip_missing_images, part, cluster, batch_tokens)
        vectors = job.run(target, Path(trace) if trace else None)
    if profile:
        log_profile(job.timings, vectors.attrs["summary"])
    return vectors
