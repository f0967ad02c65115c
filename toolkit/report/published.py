"""Table 4 of Pezzelle, Takmaz and Fernández (TACL 2021, CC BY 4.0): the best ρ, and its layer."""

from ..inputs.datasets import NAMES
from ..inputs.tables import column_key

_TABLE_4: dict[str, list[tuple[float, int | None]]] = {
    "glove": [(0.7693, None), (0.6097, None), (0.3884, None), (0.7296, None), (0.2183, None)],
    "bert": [(0.8124, 2), (0.7096, 1), (0.5191, 0), (0.7368, 2), (0.4027, 3)],
    "lxmert": [(0.7821, 27), (0.6000, 27), (0.4438, 21), (0.7417, 33), (0.2443, 21)],
    "uniter": [(0.7679, 18), (0.6813, 2), (0.4843, 2), (0.7483, 20), (0.3926, 10)],
    "vilbert": [(0.7927, 20), (0.6204, 14), (0.4729, 16), (0.7714, 26), (0.3875, 14)],
    "visualbert": [(0.7592, 2), (0.6778, 2), (0.4797, 4), (0.7512, 20), (0.3833, 10)],
    "vokenization": [(0.8456, 9), (0.6818, 3), (0.4881, 9), (0.8068, 10), (0.3439, 9)],
}


def published(paper_model: str | None, benchmark: str) -> tuple[float, int | None] | None:
    name = column_key(benchmark)
    return _TABLE_4[paper_model][NAMES.index(name)] if paper_model in _TABLE_4 and name in NAMES else None
