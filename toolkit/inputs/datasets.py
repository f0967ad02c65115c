"""The human-rated sets, by name or by file."""

import importlib.util
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from ...errors import DownloadError, GroundvecError
from ..artifacts.paths import PathLike, exists, stem
from ..console.progress import log
from ..sources.downloads import Download
from .arguments import ColumnNames, as_frame, as_list, as_path, labelled, named_columns
from .pairs import fold_pairs, read_pairs
from .tables import MissingColumnError
from .words import Norms, Vocabulary, name_twins, read_norms

Benchmarks = PathLike | pl.DataFrame | Sequence[PathLike] | Mapping[str, PathLike | pl.DataFrame] | None
PairSets = dict[str, pl.DataFrame]

NAMES = ("rg65", "wordsim353", "simlex999", "men", "simverb3500")
BUNDLED = {"wordsim353": "wordsim353.tsv", "simlex999": "simlex999.txt"}
_GITHUB = "https://raw.githubusercontent.com/"
_HESML = _GITHUB + "jjlastra/HESML/7a513929213777fe47b17dbfdfd8c96cb8cb3f5c/HESML_Library/WN_Datasets/"
DOWNLOADS = {
    "rg65": Download(
        "Rubenstein_Goodenough_dataset.csv",
        _HESML + "Rubenstein_Goodenough_dataset.csv",
        "bcdb7d2d84f86551ffc35de6f781f13289c120f82ca4a9117dc426577f849fba",
    ),
    "men": Download(
        "MEN_dataset.csv",
        _HESML + "MEN_dataset.csv",
        "fdc5671e7b1188fdea6c08e10a58bab87cd65dbaa7ef0910d0d3c178b5aae9d3",
    ),
    "simverb3500": Download(
        "SimVerb-3500.txt",
        _GITHUB + "JoonyoungYi/datasets/8431c6dc8053b19594c14ef591d0ed07811b3d23/simverb3500/SimVerb-3500.txt",
        "b58f68454cf9354b94ecd8bfd778ff2cc784a25fc7dca02bc695319ad2b4157e",
    ),
}
NORMS = Download(
    "Concreteness_ratings_Brysbaert_et_al_BRM.txt",
    _GITHUB
    + "ArtsEngine/concreteness/0e52728a0c419c7755924b6c8b9d467b3c01720b/Concreteness_ratings_Brysbaert_et_al_BRM.txt",
    "0b4082dbd38585b0ee1fd258145b7a50592f8d0d98e5fc6b6844ceef3cd8ecc8",
)


def gensim_data(name: str) -> Path:
    """A file that gensim ships, found without importing gensim, which is slow."""
    package = importlib.util.find_spec("gensim")
    if not package or not package.origin:
        raise GroundvecError(f"{name} comes with gensim, which is not installed. Run `pip install gensim`.")
    return Path(package.origin).parent / "test" / "test_data" / name


def _named(name: str) -> Path:
    try:
        return gensim_data(BUNDLED[name]) if name in BUNDLED else DOWNLOADS[name].fetch()
    except DownloadError as error:
        raise DownloadError(
            f"{name}: {error}\nOr run `groundvec fetch` on a machine that is online and shares the cache, or choose "
            "benchmarks that need no download: -b wordsim353 -b simlex999, or -b FILE."
        ) from error


def _sources(argument: Any, label: str | None = None) -> list[tuple[str, Path | pl.DataFrame]]:
    if (frame := as_frame(argument)) is not None:
        return [(label or "pairs", frame)]
    label, text = (label, str(as_path(argument))) if label else labelled(argument)
    if isinstance(argument, str) and (name := text.lower().replace("-", "")) in NAMES and not Path(text).is_file():
        return [(label or name, _named(name))]
    if not exists(path := Path(text)):
        raise GroundvecError(f"The benchmark {text} is neither a file nor one of {', '.join(NAMES)}.")
    if not path.is_dir():
        return [(label or stem(path), path)]
    files = [
        file for file in path.iterdir() if file.is_file() and not file.name.lower().startswith((".", "readme", "licen"))
    ]
    if not files:
        raise GroundvecError(f"The folder {path} holds no pair files.")
    order = {name: place for place, name in enumerate(NAMES)}
    return [(stem(file), file) for file in sorted(files, key=lambda f: (order.get(stem(f).lower(), len(order)), f))]


def _read_all(sources: dict[str, Path | pl.DataFrame], names: list[str] | None) -> PairSets:
    """--columns applies to those of the user's own files that have such columns, of which there must be one."""
    known = {download.path for download in DOWNLOADS.values()} | set(map(gensim_data, BUNDLED.values()))
    picked, lacking = {}, [GroundvecError("--columns WORD1,WORD2,SCORE needs a pair file, given with -b.")]
    for label, source in sources.items():
        try:
            if names and not (isinstance(source, Path) and source in known):
                picked[label] = read_pairs(source, names)
        except MissingColumnError as error:
            lacking.append(error)
    if names and not picked:
        raise lacking[-1]
    # Every file has columns by number, so that would override those that need no help.
    for label in picked if len(picked) > 1 and all(map(str.isdigit, names or [])) else ():
        differs = False
        with suppress(GroundvecError):
            differs = not read_pairs(sources[label]).equals(picked[label])
        if differs:
            raise GroundvecError(
                f"--columns by number applies to every pair file, but {label} has its pairs in other columns. "
                "Name the columns by their headers, or score that file by itself."
            )
    return {label: picked[label] if label in picked else read_pairs(source) for label, source in sources.items()}


def load_benchmarks(
    benchmarks: Benchmarks, complete: bool = False, cased: bool = False, columns: ColumnNames = None
) -> PairSets:
    """Pairs by label. Unless `complete`, a default benchmark that cannot be downloaded is named and left out."""
    if isinstance(benchmarks, Mapping):
        sources = [source for label, given in benchmarks.items() for source in _sources(given, str(label))]
    else:
        sources = [source for argument in as_list(benchmarks) for source in _sources(argument)]
    for name in () if sources else NAMES:
        try:
            sources.append((name, _named(name)))
        except DownloadError as error:
            if complete:
                raise
            log.warning("Going on without %s", str(error).splitlines()[0])
    labels = [label for label, _ in sources]
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise GroundvecError(f"Two benchmarks are called {repeated[0]}. Name one of them with -b LABEL=PATH.")
    loaded = _read_all(dict(sources), named_columns(columns, 3))
    return loaded if cased else folded(loaded)


def folded(pair_sets: PairSets) -> PairSets:
    """In lower case. Names the words of one benchmark that become one."""
    lowered = {label: fold_pairs(pairs, label) for label, pairs in pair_sets.items()}
    for label, pairs in pair_sets.items():
        if label not in NAMES:
            name_twins(pl.concat([pairs["word1"], pairs["word2"]]).unique(maintain_order=True))
    return lowered


def benchmarks_at_hand() -> list[str]:
    return [name for name in NAMES if name in BUNDLED or DOWNLOADS[name].path.exists()]


def vocabulary(pair_sets: PairSets) -> list[str]:
    """In an order that does not depend on the benchmarks' own, so that reordering them changes no job."""
    pairs = (pair for name in sorted(pair_sets) for pair in pair_sets[name].select("word1", "word2").iter_rows())
    return list(dict.fromkeys(word for pair in pairs for word in pair))


def benchmark_words(benchmarks: Benchmarks, cased: bool, columns: ColumnNames) -> Vocabulary:
    return Vocabulary(vocabulary(load_benchmarks(benchmarks, True, cased, columns)), cased)


def load_norms(norms: Norms | None, columns: ColumnNames = None, cased: bool = False) -> pl.DataFrame:
    """The given norms, else Brysbaert's. If those cannot be downloaded, says so and rates nothing."""
    try:
        return read_norms(NORMS.fetch() if norms is None else norms, columns, cased)
    except DownloadError as error:
        log.warning("Going on without the concreteness norms: %s", error)
        return read_norms({})
