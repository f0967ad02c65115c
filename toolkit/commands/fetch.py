"""Fills the cache ahead of time, for machines without a network."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ...errors import DownloadError
from ..inputs.arguments import as_list
from ..inputs.datasets import DOWNLOADS, NORMS
from ..stores.static import GLOVE
from .boundary import checks_arguments
from .export import export_model


@checks_arguments
def fetch(models: str | Sequence[str] = ()) -> dict[str, Path]:
    """Download and export `models` (`detector` and `glove` too), the benchmarks and the norms. Returns their paths.

    Everything is tried before a failure is raised.
    """
    steps = {
        name: GLOVE.fetch if name == "glove" else partial(export_model, name) for name in as_list(models) or ["bert"]
    }
    steps |= {name: download.fetch for name, download in DOWNLOADS.items()} | {"norms": NORMS.fetch}
    paths, failures = {}, []
    for name, step in steps.items():
        try:
            paths[name] = step()
        except DownloadError as error:
            failures.append(f"{name}: {error}")
    if failures:
        raise DownloadError("\n".join([f"Fetched {', '.join(paths) or 'nothing'}, but not these.", *failures]))
    return paths
