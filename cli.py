"""The command line: options in, one toolkit call, output out. Each option has the name of the function's argument."""

import gc
import io
import logging
import os
import sys
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature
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
_ENTRY = "Or vectors. LABEL=MODEL:layers=8-12,subwords=first gives it its own settings. Repeatable; default: bert."
_CORPUS = "Text, CoNLL-U, JSON, CSV, TSV, Parquet, a Wikipedia dump or a folder; SOURCE=PATH names its source."
_VECTORS = "A store, a GloVe, word2vec or fastText file, or `glove`; LABEL=PATH names it."
_BENCHMARK = (
    "rg65, wordsim353, simlex999, men, simverb3500, a pair file or a folder of them. Repeatable; default: all five."
)

_REQUIRED = Parameter.empty


def _option(kind: Any, default: Any, text: str, *names: str, **settings: Any) -> tuple[Any, Any]:
    return Annotated[kind, Option(*names, help=text, **settings)], default


def _argument(kind: Any, text: str, default: Any = _REQUIRED) -> tuple[Any, Any]:
    return Annotated[kind, Argument(help=text)], default


def _flag(name: str, text: str) -> tuple[Any, Any]:
    return _option(bool, False, text, name)


_OPTIONS = {
    "model": _argument(str, _MODEL),
    "corpus": _argument(list[Path] | None, _CORPUS, None),
    "vectors": _argument(str, _VECTORS),
    "output": _option(Path, _REQUIRED, "Where to write.", "--output", "-o"),
    "overwrite": _flag("--overwrite", "Replace an earlier output, once the new one is complete."),
    "words": _option(Path | None, None, "Target words, one a line. Default: the benchmarks' words."),
    "benchmarks": _option(list[str] | None, None, _BENCHMARK, "--benchmark", "-b"),
    "columns": _option(
        list[str] | None,
        None,
        "Columns, by header or number: WORD1,WORD2,SCORE; WORD,RATING of norms; WORD of --words.",
    ),
    "cased": _flag("--cased", "Keep words apart that differ in case. A store remembers it."),
    "norms": _option(Path | None, None, "Concreteness ratings from 1 to 5. Default: Brysbaert's, downloaded."),
    "features": _option(list[str] | None, None, "A regions store; SOURCE=PATH ties it to one source. Repeatable."),
    "skip_missing_images": _flag("--skip-missing-images", "Drop rows whose image has no features."),
    "text_column": _option(str | None, None, "The corpus's text column, if its name is unusual."),
    "image_column": _option(str | None, None, "The corpus's image column, if its name is unusual."),
    "target_column": _option(str | None, None, "A column that names the one word to pool in each row."),
    "split": _option(choices.Split, "auto", "Whether rows are taken as they are, or split into sentences."),
    "per_word": _option(int, 100, "Rows to draw for each word.", min=1),
    "seed": _option(int, 0, "Seed of the sample's order and of the report's resampling."),
    "in_order": _flag("--in-order", "Take rows in the corpus's order, not a seeded one."),
    "capped": _flag("--capped", "Pool a word only over the rows drawn for it, whatever the other words are."),
    "layers": _option(str | None, None, "`all`, or a list such as 0,2-4. Default: all, or the paper's if multimodal."),
    "subwords": _option(choices.Subwords, "mean", "How a word's pieces are pooled; `summary` takes the sentence's."),
    "contexts": _option(choices.Contexts, "mean", "How a word's occurrences are pooled."),
    "modality": _option(choices.Modality, "lang", "Pool the text state, the global region's, or their product."),
    "alone": _flag("--alone", "Encode each word by itself, without a corpus."),
    "templates": _option(
        list[str] | None, None, "Such as 'A photo of a {}.', in place of a corpus. Repeatable.", "--template"
    ),
    "transform": _option(str | None, None, "none, center, standardize, or drop:K for the top K principal components."),
    "checkpoint": _option(Path | None, None, "A weights file or its folder, in place of the released weights."),
    "random_weights": _flag("--random-weights", "Use seeded, untrained weights, as a control."),
    "detector": _option(Path | None, None, "The detector's checkpoint. Default: unc-nlp/frcnn-vg-finetuned."),
    "dtype": _option(choices.FeatureType, "float16", "How region features are stored."),
    "append": _flag("--append", "Add these images to the store that is there."),
    "images": _option(Path | None, None, "A folder or zip of photos, for the report's examples."),
    "device": _option(choices.DeviceName, "auto", "`auto` takes a usable GPU, else the CPU."),
    "precision": _option(choices.Precision, "auto", "`auto` is fp16 for a Transformer on a GPU, else fp32."),
    "threads": _option(int | None, None, "CPU threads. Default: all that this job may use.", min=1),
    "batch_tokens": _option(int | None, None, "Tokens a batch. It changes only speed and memory.", min=1),
    "shard": _option(str | None, None, "Do only part I of N, counting from 0; `merge` joins them.", metavar="I/N"),
    "ray": _flag("--ray", "Spread the work over a local Ray cluster."),
    "ray_address": _option(str | None, None, "Spread the work over the Ray cluster at this address."),
    "profile": _flag("--profile", "Print where the time went."),
    "trace": _option(Path | None, None, "Write ONNX Runtime's trace to this JSON file."),
    "pairs": _option(choices.PairRule, "shared", "Score on the pairs that all models cover, or each on its own."),
    "style": _option(choices.OutputFormat, "table", "How to print the scores.", "--format"),
    "count": _option(int, 10, "How many neighbours to list.", "--count", "-n", min=1),
}
_MANY_VECTORS = _argument(list[str], _VECTORS + " The first is the baseline.")
_READING = "skip_missing_images text_column image_column target_column split"
_WORDS = "words benchmarks columns cased"
_POOLING = "layers subwords contexts modality"


def _command(names: str, **own: tuple[Any, Any]) -> Callable[[Callable[..., None]], object]:
    """A command with these options, in this order. They are those of `_OPTIONS`, unless it has its `own`."""
    options = {name: (_OPTIONS | own)[name] for name in names.split()}

    def declare(function: Any) -> object:
        @wraps(function)
        def call(**given: Any) -> None:
            if "ray" in given:
                given["ray"] = given.pop("ray_address") or given["ray"]
            function(**given)

        parameters = [Parameter(n, Parameter.KEYWORD_ONLY, annotation=t, default=d) for n, (t, d) in options.items()]
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        vars(call)["__signature__"] = Signature(parameters)
        return app.command()(call)

    return declare


def _show(frame: "pl.DataFrame", style: str = "table") -> None:
    from groundvec.toolkit.console.formatting import formatted

    sys.stdout.write(formatted(frame, style))


def _show_best(best: "pl.DataFrame") -> None:
    flag = ["random_weights"] if best["random_weights"].any() else []
    best = best.with_columns(best["layer"].set(best["rho"].is_null(), None))  # without a ρ, no layer is best
    _show(best.filter(subset="all").select("model", "benchmark", "layer", "rho", "pairs", "total", *flag))


@_command(
    f"corpus models output {_WORDS} norms features per_word seed in_order capped templates {_READING} {_POOLING} "
    "transform checkpoint random_weights detector dtype images device precision threads ray ray_address overwrite",
    models=_option(list[str] | None, None, f"{_MODEL} {_ENTRY}", "--model", "-m"),
    output=_option(Path | None, None, "The study's folder. Default: groundvec-run.", "--output", "-o"),
    features=_option(
        list[str] | None, None, "A regions store, a feature file or photos; SOURCE=PATH ties it. Repeatable."
    ),
    per_word=_option(int | None, None, "Rows to draw for each word. Default: 100; 2 in the demo.", min=1),
)
def run(**options: Any) -> None:
    """Sample, extract, score and report. Without a corpus, a demo."""
    _show_best(groundvec.run(**options))


@_command(
    "model output checkpoint random_weights overwrite",
    output=_option(Path | None, None, "The folder to write. Default: in the cache.", "--output", "-o"),
)
def export(**options: Any) -> None:
    """Export a model to ONNX, with every hidden state as an output."""
    print(groundvec.export_model(**options))


@_command(
    f"corpus output {_WORDS} per_word seed in_order capped features {_READING} overwrite",
    corpus=_argument(list[Path], _CORPUS),
)
def sample(**options: Any) -> None:
    """Draw a quota of sentences for each word, into a Parquet file."""
    from groundvec.toolkit.commands.sample import sample_summary

    groundvec.sample(**options)
    _show(sample_summary(options["output"]))


@_command(
    "sources output corpus text_column image_column dtype detector random_weights device precision shard ray "
    "ray_address append overwrite",
    sources=_argument(list[Path], "Feature TSV, LMDB or npz files, or photos: files, folders or zips."),
    corpus=_option(list[Path] | None, None, "Keep only the images of this corpus or sample. Repeatable."),
)
def features(**options: Any) -> None:
    """Make a regions store from feature files or photos."""
    groundvec.features(**options)


@_command(
    f"model output corpus {_WORDS} features {_POOLING} alone templates {_READING} checkpoint random_weights device "
    "precision threads batch_tokens shard ray ray_address profile trace overwrite"
)
def extract(**options: Any) -> None:
    """Pool each word's states over a corpus, at every layer, into a store."""
    groundvec.extract(**options)


@_command("stores output overwrite", stores=_argument(list[Path], "Every shard of one `extract` or `features` job."))
def merge(**options: Any) -> None:
    """Join shards into one store."""
    groundvec.merge(**options)


@_command("vectors benchmarks norms columns cased transform pairs style", vectors=_MANY_VECTORS)
def score(style: str, **options: Any) -> None:
    """Correlate each layer's cosines with human similarity judgments."""
    from groundvec.toolkit.scoring.presenting import layer_tables

    scores = groundvec.score(**options)
    if style == "table":
        sys.stdout.write(layer_tables(scores))
    else:
        _show(scores, style)


@_command(
    "vectors output benchmarks norms columns cased corpus images transform seed overwrite",
    vectors=_MANY_VECTORS,
    corpus=_option(Path | None, None, "The sample, for its statistics and example sentences."),
)
def report(**options: Any) -> None:
    """Write the analysis as an HTML page, with CSV, LaTeX and PDF files."""
    _show_best(groundvec.report(**options))


@_command(
    "vectors word layer count cased transform",
    word=_argument(str, "The word to start from."),
    layer=_option(int | None, None, "Default: the last."),
)
def similar(**options: Any) -> None:
    """List a word's nearest neighbours."""
    _show(groundvec.similar(**options))


@_command("vectors output layer cased transform overwrite", layer=_option(int, _REQUIRED, "The layer to write."))
def convert(**options: Any) -> None:
    """Write one layer as a word2vec file: binary for .bin, else text."""
    groundvec.convert(**options)


@_command("models", models=_argument(list[str] | None, "Models, `detector` or `glove`. Default: bert.", None))
def fetch(models: list[str] | None) -> None:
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
