"""The command line: options in, one toolkit call, output out. Each option has the name of the function's argument."""

import gc
import io
import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import groundvec
from groundvec import choices
from groundvec.errors import GroundvecError, Stopped

if TYPE_CHECKING:
    import polars as pl

app = typer.Typer(
    help="Static word vectors from contextual Transformers, layer by layer, scored against human judgments.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,  # plain help starts several times faster
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

_MODEL = "bert, lxmert, uniter, vilbert, visualbert, vokenization, a Hugging Face id or folder, or an exported folder."
_CORPUS = "Text, captions (JSON, CSV, TSV, Parquet) or a Wikipedia dump; SOURCE=PATH names its source."
_VECTORS = "A store, a GloVe or word2vec file, or `glove`; LABEL=PATH names it."
_BENCHMARK = (
    "rg65, wordsim353, simlex999, men, simverb3500, a pair file or a folder of them. Repeatable; default: all five."
)

Model = Annotated[str, Argument(help=_MODEL)]
Corpora = Annotated[list[Path] | None, Argument(help=_CORPUS)]
OneVectors = Annotated[str, Argument(help=_VECTORS)]
ManyVectors = Annotated[list[str], Argument(help=_VECTORS + " The first is the baseline.")]
Output = Annotated[Path, Option("--output", "-o", help="Where to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output, once the new one is complete.")]
Words = Annotated[Path | None, Option(help="Target words, one a line. Default: the benchmarks' words.")]
Benchmarks = Annotated[list[str] | None, Option("--benchmark", "-b", help=_BENCHMARK)]
Norms = Annotated[Path | None, Option(help="Concreteness ratings from 1 to 5. Default: Brysbaert's, downloaded.")]
Features = Annotated[list[str] | None, Option(help="A regions store; SOURCE=PATH ties it to one source. Repeatable.")]
SkipMissing = Annotated[bool, Option("--skip-missing-images", help="Drop rows whose image has no features.")]
TextColumn = Annotated[str | None, Option(help="The corpus's text column, if its name is unusual.")]
ImageColumn = Annotated[str | None, Option(help="The corpus's image column, if its name is unusual.")]
Split = Annotated[choices.Split, Option(help="Whether plain text is read by lines or split into sentences.")]
Seed = Annotated[int, Option(help="Seed of the sample's order and of the report's resampling.")]
InOrder = Annotated[bool, Option("--in-order", help="Take rows in the corpus's order, not a seeded one.")]
Layers = Annotated[
    str | None, Option(help="`all`, or a list such as 0,2-4. Default: all, or the paper's if multimodal.")
]
Subwords = Annotated[choices.Subwords, Option(help="How a word's pieces are pooled.")]
Contexts = Annotated[choices.Contexts, Option(help="How a word's occurrences are pooled.")]
Modality = Annotated[choices.Modality, Option(help="Pool the text state, the global region's, or their product.")]
Transform = Annotated[
    str | None, Option(help="none, center, standardize, or drop:K for the top K principal components.")
]
Checkpoint = Annotated[Path | None, Option(help="A weights file or its folder, in place of the released weights.")]
RandomWeights = Annotated[bool, Option("--random-weights", help="Use seeded, untrained weights, as a control.")]
Detector = Annotated[Path | None, Option(help="The detector's checkpoint. Default: unc-nlp/frcnn-vg-finetuned.")]
FeatureType = Annotated[choices.FeatureType, Option(help="How region features are stored.")]
Images = Annotated[Path | None, Option(help="A folder or zip of photos, for the report's examples.")]
Device = Annotated[choices.DeviceName, Option(help="`auto` takes a usable GPU, else the CPU.")]
Precision = Annotated[choices.Precision, Option(help="`auto` is fp16 for a Transformer on a GPU, else fp32.")]
Threads = Annotated[int | None, Option(min=1, help="CPU threads. Default: all that this job may use.")]
Shard = Annotated[str | None, Option(metavar="I/N", help="Do only part I of N, counting from 0; `merge` joins them.")]
Ray = Annotated[bool, Option("--ray", help="Spread the work over a local Ray cluster.")]
RayAddress = Annotated[str | None, Option(help="Spread the work over the Ray cluster at this address.")]


def _options(context: typer.Context, *without: str) -> dict[str, Any]:
    """The command's parsed options, as its function's arguments."""
    options = {name: value for name, value in context.params.items() if name not in without}
    if "ray" in options:
        options["ray"] = options.pop("ray_address") or options["ray"]
    if options.get("corpus"):  # as paths, so that a mistyped name is never taken for a sentence
        corpus = options["corpus"]
        options["corpus"] = Path(corpus) if isinstance(corpus, str | Path) else [Path(name) for name in corpus]
    return options


def _show(frame: "pl.DataFrame", style: str = "table") -> None:
    from groundvec.toolkit.console.formatting import formatted

    sys.stdout.write(formatted(frame, style))


def _show_best(best: "pl.DataFrame") -> None:
    flag = ["random_weights"] if best["random_weights"].any() else []
    best = best.with_columns(best["layer"].set(best["rho"].is_null(), None))  # without a ρ, no layer is best
    _show(best.filter(subset="all").select("model", "benchmark", "layer", "rho", "pairs", "total", *flag))


@app.command()
def run(
    context: typer.Context,
    corpus: Corpora = None,
    models: Annotated[
        list[str] | None, Option("--model", "-m", help=f"{_MODEL} Or vectors. Repeatable; default: bert.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="The study's folder. Default: groundvec-run.")] = None,
    words: Words = None,
    benchmarks: Benchmarks = None,
    norms: Norms = None,
    features: Annotated[
        list[str] | None, Option(help="A regions store, a feature file or photos; SOURCE=PATH ties it. Repeatable.")
    ] = None,
    per_word: Annotated[
        int | None, Option(min=1, help="Rows to draw for each word. Default: 100; 2 in the demo.")
    ] = None,
    seed: Seed = 0,
    in_order: InOrder = False,
    skip_missing_images: SkipMissing = False,
    text_column: TextColumn = None,
    image_column: ImageColumn = None,
    split: Split = "auto",
    layers: Layers = None,
    subwords: Subwords = "mean",
    contexts: Contexts = "mean",
    modality: Modality = "lang",
    transform: Transform = None,
    checkpoint: Checkpoint = None,
    random_weights: RandomWeights = False,
    detector: Detector = None,
    dtype: FeatureType = "float16",
    images: Images = None,
    device: Device = "auto",
    precision: Precision = "auto",
    threads: Threads = None,
    ray: Ray = False,
    ray_address: RayAddress = None,
    overwrite: Overwrite = False,
) -> None:
    """Sample, extract, score and report. Without a corpus, a demo."""
    _show_best(groundvec.run(**_options(context)))


@app.command()
def export(
    context: typer.Context,
    model: Model,
    output: Annotated[Path | None, Option("--output", "-o", help="The folder to write. Default: in the cache.")] = None,
    checkpoint: Checkpoint = None,
    random_weights: RandomWeights = False,
    overwrite: Overwrite = False,
) -> None:
    """Export a model to ONNX, with every hidden state as an output."""
    print(groundvec.export_model(**_options(context)))


@app.command()
def sample(
    context: typer.Context,
    corpus: Annotated[list[Path], Argument(help=_CORPUS)],
    output: Output,
    words: Words = None,
    benchmarks: Benchmarks = None,
    per_word: Annotated[int, Option(min=1, help="Rows to draw for each word.")] = 100,
    seed: Seed = 0,
    in_order: InOrder = False,
    features: Features = None,
    skip_missing_images: SkipMissing = False,
    text_column: TextColumn = None,
    image_column: ImageColumn = None,
    split: Split = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Draw a quota of sentences for each word, into a Parquet file."""
    from groundvec.toolkit.commands.sample import sample_summary

    groundvec.sample(**_options(context))
    _show(sample_summary(output))


@app.command()
def features(
    context: typer.Context,
    sources: Annotated[list[Path], Argument(help="Feature TSV, LMDB or npz files, or photos: files, folders or zips.")],
    output: Output,
    corpus: Annotated[
        list[Path] | None, Option(help="Keep only the images of this corpus or sample. Repeatable.")
    ] = None,
    text_column: TextColumn = None,
    image_column: ImageColumn = None,
    dtype: FeatureType = "float16",
    detector: Detector = None,
    random_weights: RandomWeights = False,
    device: Device = "auto",
    precision: Precision = "auto",
    shard: Shard = None,
    ray: Ray = False,
    ray_address: RayAddress = None,
    append: Annotated[bool, Option("--append", help="Add these images to the store that is there.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Make a regions store from feature files or photos."""
    groundvec.features(**_options(context))


@app.command()
def extract(
    context: typer.Context,
    model: Model,
    output: Output,
    corpus: Corpora = None,
    words: Words = None,
    benchmarks: Benchmarks = None,
    features: Features = None,
    layers: Layers = None,
    subwords: Subwords = "mean",
    contexts: Contexts = "mean",
    modality: Modality = "lang",
    alone: Annotated[bool, Option("--alone", help="Encode each word by itself, without a corpus.")] = False,
    skip_missing_images: SkipMissing = False,
    text_column: TextColumn = None,
    image_column: ImageColumn = None,
    split: Split = "auto",
    checkpoint: Checkpoint = None,
    random_weights: RandomWeights = False,
    device: Device = "auto",
    precision: Precision = "auto",
    threads: Threads = None,
    batch_tokens: Annotated[int | None, Option(min=1, help="Tokens a batch. It changes only speed and memory.")] = None,
    shard: Shard = None,
    ray: Ray = False,
    ray_address: RayAddress = None,
    profile: Annotated[bool, Option("--profile", help="Print where the time went.")] = False,
    trace: Annotated[Path | None, Option(help="Write ONNX Runtime's trace to this JSON file.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Pool each word's states over a corpus, at every layer, into a store."""
    groundvec.extract(**_options(context))


@app.command()
def merge(
    context: typer.Context,
    stores: Annotated[list[Path], Argument(help="Every shard of one `extract` or `features` job.")],
    output: Output,
    overwrite: Overwrite = False,
) -> None:
    """Join shards into one store."""
    groundvec.merge(**_options(context))


@app.command()
def score(
    context: typer.Context,
    vectors: ManyVectors,
    benchmarks: Benchmarks = None,
    norms: Norms = None,
    transform: Transform = None,
    pairs: Annotated[
        choices.PairRule, Option(help="Score on the pairs that all models cover, or each on its own.")
    ] = "shared",
    style: Annotated[choices.OutputFormat, Option("--format", help="How to print the scores.")] = "table",
) -> None:
    """Correlate each layer's cosines with human similarity judgments."""
    from groundvec.toolkit.scoring.presenting import layer_tables

    scores = groundvec.score(**_options(context, "style"))
    if style == "table":
        sys.stdout.write(layer_tables(scores))
    else:
        _show(scores, style)


@app.command()
def report(
    context: typer.Context,
    vectors: ManyVectors,
    output: Output,
    benchmarks: Benchmarks = None,
    norms: Norms = None,
    corpus: Annotated[Path | None, Option(help="The sample, for its statistics and example sentences.")] = None,
    images: Images = None,
    transform: Transform = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write the analysis as an HTML page, with CSV, LaTeX and PDF files."""
    _show_best(groundvec.report(**_options(context)))


@app.command()
def similar(
    context: typer.Context,
    vectors: OneVectors,
    word: Annotated[str, Argument(help="The word to start from.")],
    layer: Annotated[int | None, Option(help="Default: the last.")] = None,
    count: Annotated[int, Option("--count", "-n", min=1, help="How many neighbours to list.")] = 10,
    transform: Transform = None,
) -> None:
    """List a word's nearest neighbours."""
    _show(groundvec.similar(**_options(context)))


@app.command()
def convert(
    context: typer.Context,
    vectors: OneVectors,
    output: Output,
    layer: Annotated[int, Option(help="The layer to write.")],
    transform: Transform = None,
    overwrite: Overwrite = False,
) -> None:
    """Write one layer as a word2vec file: binary for .bin, else text."""
    groundvec.convert(**_options(context))


@app.command()
def fetch(
    models: Annotated[list[str] | None, Argument(help="Models, `detector` or `glove`. Default: bert.")] = None,
) -> None:
    """Cache models, benchmarks and norms, for machines that are offline."""
    for name, path in groundvec.fetch(models or ()).items():
        print(name, path, sep="\t")


def _print_version(wanted: bool) -> None:
    if wanted:
        print("groundvec", groundvec.__version__)
        raise typer.Exit


@app.callback()
def _main_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show warnings and errors only.")] = False,
) -> None:
    log = logging.getLogger("groundvec")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.WARNING if quiet else logging.INFO)


def main() -> None:
    gc.set_threshold(200_000)  # imports make many objects and little garbage; collecting them slows each start
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # Windows pipes cannot carry ρ otherwise
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        app(prog_name="groundvec")
    except Stopped as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.signal_number)
    except GroundvecError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}.")
    except MemoryError:
        sys.exit("Error: out of memory. Choose fewer words or --layers, or a smaller --batch-tokens.")


if __name__ == "__main__":
    main()
