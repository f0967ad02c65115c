"""What made an output, and how that differs from what would make it now."""

import json
from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, fields
from typing import Any

_OPTIONS = (
    "layers",
    "subwords",
    "contexts",
    "modality",
    "precision",
    "per_word",
    "seed",
    "dtype",
    "shard",
    "cased",
    "capped",
)
JobRecord = Mapping[str, Any]  # a job as JSON holds it


@dataclass(frozen=True)
class Job:
    """All that decides a result: fingerprints of inputs, and settings. Its fields' names appear in messages.

    Give a new field the default that stands for what earlier releases did. Their outputs then stay current.
    """

    def record(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    def differences(self, recorded: JobRecord) -> list[str]:
        defaults = {field.name: field.default for field in fields(self) if field.default is not MISSING}
        return differences(self.record(), {**defaults, **recorded})


def differences(one: JobRecord, other: JobRecord) -> list[str]:
    """The keys whose values differ."""
    one, other = json.loads(json.dumps([one, other]))
    return [key for key in {**one, **other} if one.get(key) != other.get(key)]


def in_words(keys: list[str]) -> str:
    names = {key: f"--{key}".replace("_", "-") for key in _OPTIONS} | {"words": "words (from --words or -b)"}
    return " and ".join(names.get(key, key.replace("_", " ")) for key in keys)
