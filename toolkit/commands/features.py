"""The `features` command."""

from collections.abc import Sequence
from pathlib import Path

from ...choices import DeviceName, FeatureType, Precision, check_choice
from ...errors import GroundvecError
from ...export.manifest import is_exported
from ..artifacts.outputs import Output
from ..artifacts.paths import PathLike, existing
from ..corpus.reading import Corpus, CorpusInput
from ..images.detection.choice import DetectorChoice
from ..images.regions.conversion import Conversion
from ..images.regions.sources import Source, find_sources
from ..inputs.arguments import as_list, as_path, parse_shard
from ..runtime.hardware import Hardware
from ..runtime.threads import uses_threads
from ..stores.groups import REGIONS, is_store
from ..stores.regions import RegionStore
from .boundary import checks_arguments
from .export import export_model


def _wanted_ids(corpus: Corpus) -> set[str]:
    wanted = {image for chunk in corpus.chunks() for image in chunk["image"].drop_nulls().unique()}
    if not wanted:
        raise GroundvecError(f"No row of {corpus.name} names an image.")
    return wanted


def choose_detector(
    sources: Sequence[Source], detector: PathLike | None, random_weights: bool, hardware: Hardware, ray: bool | str
) -> DetectorChoice | None:
    """The detector, exported, if any source holds photos."""
    if not any(source.photos for source in sources):
        return None
    if not (detector and is_exported(existing(detector))):
        detector = export_model("detector", checkpoint=detector, random_weights=random_weights)
    return DetectorChoice(Path(detector), hardware, ray)


@checks_arguments
@uses_threads
def features(
    sources: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    corpus: CorpusInput | None = None,
    image_column: str | None = None,
    text_column: str | None = None,
    dtype: FeatureType = "float16",
    detector: PathLike | None = None,
    random_weights: bool = False,
    device: DeviceName = "auto",
    precision: Precision = "auto",
    shard: str | tuple[int, int] | None = None,
    ray: bool | str = False,
    append: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write a regions store from feature files (TSV, LMDB, npz), other stores, or photos.

    With `corpus`, only the images that its rows use are kept. A stopped call goes on where it was.
    If some photos cannot be read, the store is written without them, and then an error names them.
    """
    check_choice("dtype", dtype, FeatureType)
    if append and shard:
        raise GroundvecError("--append cannot go with --shard. Merge the shards, and append the result.")
    paths = [existing(as_path(source)) for source in as_list(sources)]
    kept = RegionStore(Path(output)) if append and is_store(Path(output)) else None
    target = Output(Path(output), REGIONS, overwrite or bool(kept), paths)
    target.check()
    found = [source for path in paths for source in find_sources(path)]
    reader = corpus is not None and as_list(corpus) and Corpus(corpus, text_column, image_column, is_judged=False)
    wanted = _wanted_ids(reader) if reader else None
    chosen = choose_detector(found, detector, random_weights, Hardware(device, precision), ray)
    dtype = "float32" if kept and kept.dtype == "float32" else dtype
    return Conversion(found, dtype, chosen, wanted, parse_shard(shard)).write(target, kept)
