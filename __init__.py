"""Static word vectors from contextual Transformers, layer by layer, scored against human judgments."""

import importlib
import os
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# ONNX Runtime reads this when it is imported; its API switch can come too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from groundvec.errors import GroundvecError as GroundvecError
    from groundvec.toolkit.corpus.sampling import sample as sample
    from groundvec.toolkit.extraction.embed import embed as embed
    from groundvec.toolkit.extraction.extract import extract as extract
    from groundvec.toolkit.extraction.model import Model as Model
    from groundvec.toolkit.extraction.model import load_model as load_model
    from groundvec.toolkit.fetching import fetch as fetch
    from groundvec.toolkit.lookup import convert as convert
    from groundvec.toolkit.lookup import similar as similar
    from groundvec.toolkit.merging import merge as merge
    from groundvec.toolkit.models import export_model as export_model
    from groundvec.toolkit.regions.convert import features as features
    from groundvec.toolkit.report.page import report as report
    from groundvec.toolkit.scoring.score import score as score
    from groundvec.toolkit.stores.loading import load_vectors as load_vectors
    from groundvec.toolkit.study import run as run
    from groundvec.toolkit.vectors import Vectors as Vectors

# Imported on first use, so that `groundvec --help` and `score` pay for nothing that they do not need.
_MODULES = {
    "GroundvecError": "errors",
    "Model": "toolkit.extraction.model",
    "Vectors": "toolkit.vectors",
    "convert": "toolkit.lookup",
    "embed": "toolkit.extraction.embed",
    "export_model": "toolkit.models",
    "extract": "toolkit.extraction.extract",
    "features": "toolkit.regions.convert",
    "fetch": "toolkit.fetching",
    "load_model": "toolkit.extraction.model",
    "load_vectors": "toolkit.stores.loading",
    "merge": "toolkit.merging",
    "report": "toolkit.report.page",
    "run": "toolkit.study",
    "sample": "toolkit.corpus.sampling",
    "score": "toolkit.scoring.score",
    "similar": "toolkit.lookup",
}
__all__ = list(_MODULES)


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'groundvec' has no attribute {name!r}")
        return getattr(importlib.import_module(f"groundvec.{_MODULES[name]}"), name)
