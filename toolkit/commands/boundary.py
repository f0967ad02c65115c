"""Where Python callers come in: their values become what the command line would have passed."""

import inspect
import os
from collections.abc import Callable, Iterator, KeysView, ValuesView
from functools import wraps
from typing import Any, ParamSpec, TypeVar, get_args

import numpy as np

from ...errors import GroundvecError
from ..artifacts.paths import PathLike

P = ParamSpec("P")
R = TypeVar("R")
_PATH = get_args(PathLike)[1]
_SIMPLE = {bool: "True or False", int: "a whole number", str: "text", _PATH: "a path", type(None): "None"}
_PATH_MISTAKES = FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError, PermissionError


def _plain(name: str, value: Any, annotation: Any) -> Any:
    kinds = get_args(annotation) or (annotation,)
    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, Iterator | KeysView | ValuesView):
        value = list(value)  # commands look at an argument more than once
    if _PATH in kinds and isinstance(value, str | os.PathLike) and os.fspath(value).startswith("~"):
        value = os.path.expanduser(value)  # noqa: PTH111 (a name must stay a string)
    if all(kind in _SIMPLE for kind in kinds):
        is_flag = bool in kinds and (value is None or (isinstance(value, int) and value in (0, 1)))
        if not (is_flag or isinstance(value, tuple(os.PathLike if kind is _PATH else kind for kind in kinds))):
            raise GroundvecError(f"{name} must be {' or '.join(map(_SIMPLE.__getitem__, kinds))}, not {value!r:.60}.")
    return value


def checks_arguments(command: Callable[P, R]) -> Callable[P, R]:
    """Goes by the command's annotations. Richer arguments, such as a corpus, are checked by their readers."""
    signature = inspect.signature(command)

    @wraps(command)
    def checked(*arguments: P.args, **options: P.kwargs) -> R:
        bound = signature.bind(*arguments, **options)
        for name, value in bound.arguments.items():
            bound.arguments[name] = _plain(name, value, signature.parameters[name].annotation)
        try:
            return command(*bound.args, **bound.kwargs)
        except _PATH_MISTAKES as error:
            raise GroundvecError(f"{error.filename}: {error.strerror}." if error.filename else str(error)) from error

    return checked
