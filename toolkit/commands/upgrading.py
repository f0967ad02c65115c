"""Keeps current the stores that release 0.1.0 made by tracing a model which is now exported in another way."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...errors import GroundvecError
from ...export.manifest import TOKENIZER_FILE, Manifest, is_exported
from ..artifacts.identity import Watch, file_digest
from ..artifacts.outputs import Output
from ..extraction.model import Model
from ..sources.exported import EXPORTED, write_export
from ..sources.models import ModelSource
from ..stores.arrays import finish_group
from ..stores.groups import VECTORS, read_header


def _traced_folder(source: ModelSource, model: Model) -> Path | None:
    """That release's export from the cache, or else the one that it would make."""
    traced = replace(source, traced=True)
    if is_exported(traced.cache_path) or model.manifest.stack:
        with suppress(GroundvecError):  # then that release could not have made the store
            return write_export(Output(traced.cache_path, EXPORTED), traced.write, Watch(), is_cached=True)
    return None


def adopt_traced_store(store: Path, model: Model, source: ModelSource) -> None:
    """Gives the store the model's new fingerprint, if it has the old one. Both exports give the same vectors."""
    seal, manifest = VECTORS.seal(store), model.manifest
    if not seal or seal.job["model"] == manifest.fingerprint or manifest.encoder or VECTORS.damage(store):
        return
    made_by = read_header(store, shard=True)["model"]
    if "revision" in made_by or made_by["family"] != manifest.family:  # later releases record a revision, or None
        return
    if (folder := _traced_folder(source, model)) and (old := Manifest.load(folder)).fingerprint == seal.job["model"]:
        tokenizers = {file_digest(path / TOKENIZER_FILE) for path in (folder, model.folder)}
        if len(tokenizers) == 1 and old.framing == manifest.framing:
            finish_group(store, {"job": {**seal.job, "model": manifest.fingerprint}})
