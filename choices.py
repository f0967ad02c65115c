"""Closed sets of choices, named once for the library and the command line."""

from typing import Any, Literal, get_args

from groundvec.errors import GroundvecError

DeviceName = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "fp32", "fp16", "int8"]
Subwords = Literal["mean", "first", "last", "min", "max", "summary"]
Contexts = Literal["mean", "min", "max"]
Modality = Literal["lang", "vis", "mm"]
Split = Literal["auto", "lines", "sentences"]
FeatureType = Literal["float16", "float32"]
PairRule = Literal["shared", "own"]
OutputFormat = Literal["table", "csv", "json"]


def check_choice(name: str, value: str, choices: Any) -> None:
    """Refuse a value from Python that the command line would not accept."""
    if value not in get_args(choices):
        raise GroundvecError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}.")
