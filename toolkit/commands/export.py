"""The `export` command."""

import difflib
import re
from pathlib import Path

from ...errors import GroundvecError
from ...export.manifest import is_exported
from ..artifacts.identity import Watch
from ..artifacts.outputs import Output
from ..artifacts.paths import PathLike, existing
from ..inputs.arguments import as_list
from ..sources.exported import EXPORTED, write_export
from ..sources.models import BERT, PAPER_MODELS, ModelSource, is_built_in
from .boundary import checks_arguments


@checks_arguments
def export_model(
    model: PathLike,
    output: PathLike | None = None,
    *,
    checkpoint: PathLike | None = None,
    random_weights: bool = False,
    overwrite: bool = False,
) -> Path:
    """Export a model to ONNX, with every hidden state as an output, and return its folder.

    `model` is a built-in name, a Hugging Face id or folder, or a folder that is exported already.
    Without `output` the folder is in the cache, and is made only once.
    """
    if not (source := model_source(model, checkpoint, random_weights)):
        if output or random_weights:
            raise GroundvecError(f"{model} is exported already. Name the model that it was exported from.")
        return existing(model)
    watch = Watch.of(source.read_files)
    target = Output(
        Path(output) if output else source.cache_path, EXPORTED, overwrite, as_list(source.files) if output else []
    )
    return write_export(target, source.write, watch, is_cached=not output)


def model_source(model: PathLike, checkpoint: PathLike | None, random_weights: bool) -> ModelSource | None:
    """None for a folder that is exported already."""
    files = existing(checkpoint) if checkpoint else None
    name = "bert" if model in (BERT, "bert-base-uncased") and not Path(model).exists() else str(model)
    name = re.sub("^bert@", f"{BERT}@", name)
    if is_built_in(model) or (isinstance(model, str) and not Path(model).exists() and not model.startswith((".", "/"))):
        if (
            name not in PAPER_MODELS
            and "/" not in name
            and (near := difflib.get_close_matches(name.lower(), PAPER_MODELS, 1, cutoff=0.9))
        ):
            raise GroundvecError(f"Unknown model {name!r}. Did you mean {near[0]}?")
        if name.endswith("@") or ("@" in name and Path(name.partition("@")[0]).is_dir()):
            raise GroundvecError(
                f"{name}: a revision is a branch, tag or commit after a Hugging Face id. A folder has none."
            )
        if re.search(r":\w+=", name):
            raise GroundvecError(
                f"{name}: a model has settings of its own only in `run`. Here, use options such as --layers."
            )
        return ModelSource(name, files, random_weights, is_named=True)
    if files:
        raise GroundvecError(f"{model} is a path, so it is the checkpoint. With --checkpoint, name an architecture.")
    path = existing(model)
    return None if is_exported(path) else ModelSource(path.resolve().name, path, random_weights, is_named=False)
