"""Static word vectors from contextual Transformers, layer by layer, scored against human judgments."""

import importlib
import os
from typing import TYPE_CHECKING

from groundvec.toolkit.runtime import threads as _threads  # noqa: F401 (it must see every fork)

__version__ = "0.1.0"

# ONNX Runtime reads this when it is imported; its API switch can come too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from groundvec.errors import GroundvecError as GroundvecError
    from groundvec.toolkit.commands.embed import embed as embed
    from groundvec.toolkit.commands.export import export_model as export_model
    from groundvec.toolkit.commands.extract import extract as extract
    from groundvec.toolkit.commands.features import features as features
    from groundvec.toolkit.commands.fetch import fetch as fetch
    from groundvec.toolkit.commands.loading import load_vectors as load_vectors
    from groundvec.toolkit.commands.lookup import convert as convert
    from groundvec.toolkit.commands.lookup import similar as similar
    from groundvec.toolkit.commands.merge import merge as merge
    from groundvec.toolkit.commands.models import load_model as load_model
    from groundvec.toolkit.commands.report import report as report
    from groundvec.toolkit.commands.run import run as run
    from groundvec.toolkit.commands.sample import sample as sample
    from groundvec.toolkit.commands.score import score as score
    from groundvec.toolkit.extraction.model import Model as Model
    from groundvec.toolkit.stores.vectors import Vectors as Vectors

# Imported on first use, so that `groundvec --help` and `score` pay for nothing that they do not need.
_MODULES = {
    "GroundvecError": "errors",
    "Model": "toolkit.extraction.model",
    "Vectors": "toolkit.stores.vectors",
    "convert": "toolkit.commands.lookup",
    "embed": "toolkit.commands.embed",
    "export_model": "toolkit.commands.export",
    "extract": "toolkit.commands.extract",
    "features": "toolkit.commands.features",
    "fetch": "toolkit.commands.fetch",
    "load_model": "toolkit.commands.models",
    "load_vectors": "toolkit.commands.loading",
    "merge": "toolkit.commands.merge",
    "report": "toolkit.commands.report",
    "run": "toolkit.commands.run",
    "sample": "toolkit.commands.sample",
    "score": "toolkit.commands.score",
    "similar": "toolkit.commands.lookup",
}
__all__ = list(_MODULES)


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'groundvec' has no attribute {name!r}")
        return getattr(importlib.import_module(f"groundvec.{_MODULES[name]}"), name)
