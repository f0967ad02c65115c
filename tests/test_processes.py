"""groundvec among threads, forks and control groups."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib
import numpy as np
import pytest

import groundvec
from groundvec.toolkit.runtime import machine

from support import WORDS, sentences, write_lines

POOL = """
import multiprocessing, sys, groundvec, polars

def shape(model):
    return groundvec.embed(model, ["a dog"] * 500, "dog").vectors.shape

if __name__ == "__main__":
    model, method, used_first = groundvec.load_model(sys.argv[1]), sys.argv[2], sys.argv[3]
    if used_first == "groundvec":
        shape(model)
    elif used_first == "polars":
        polars.DataFrame({"a": [2, 1]}).sort("a").group_by("a").len()
    with multiprocessing.get_context(method).Pool(1) as pool:
        try:
            print(pool.apply_async(shape, [model]).get(60))
        except groundvec.GroundvecError as error:
            print(error)
"""


@pytest.mark.parametrize(
    ("method", "used_first", "said"),
    [
        ("fork", "groundvec", '"spawn"'),
        ("fork", "polars", '"spawn"'),
        ("fork", "nothing", "(500, 3, 32)"),
        ("spawn", "groundvec", "(500, 3, 32)"),
    ],
)
def test_a_pool_of_processes_works_or_says_how(bert, method, used_first, said):
    Path("pool.py").write_text(POOL)
    assert said in subprocess.check_output([sys.executable, "pool.py", bert, method, used_first], text=True)


def test_threads_share_a_model_that_keeps_fewer_sessions_than_they_use(bert):
    model, texts = groundvec.load_model(bert), sentences(10)
    expected = groundvec.embed(model, texts, WORDS).vectors
    choices = [[0], [1], [2], [0, 1], [0, 2], [1, 2]] * 8
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda layers: groundvec.embed(model, texts, WORDS, layers=layers).vectors, choices)
        for layers, vectors in zip(choices, results, strict=True):
            np.testing.assert_allclose(vectors, expected[:, layers], atol=1e-5)


def test_reports_from_threads_leave_global_settings_alone(store, pairs):
    groundvec.report(store, "first.html", pairs)
    settings = dict(matplotlib.rcParams.copy()), list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda number: groundvec.report(store, f"{number}.html", pairs), range(3)))
    assert (dict(matplotlib.rcParams.copy()), warnings.filters) == settings


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (["0::/job/step"], {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000", "job/memory.max": "1000"}),
        (
            ["5:memory:/slurm/job", "4:cpu,cpuacct:/docker/hidden", "1:name=systemd:/", "0::/"],
            {
                "memory/slurm/job/memory.limit_in_bytes": "9223372036854771712",
                "memory/slurm/memory.limit_in_bytes": "1000",
                "cpu/docker/cpu.cfs_quota_us": "-1",
                "cpu/docker/cpu.cfs_period_us": "100000",
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_the_limits_of_control_groups(groups, files, monkeypatch):
    for name, content in files.items():
        Path("groups", name).parent.mkdir(parents=True, exist_ok=True)
        Path("groups", name).write_text(content + "\n")
    monkeypatch.setattr(machine, "_OWN_GROUPS", write_lines(Path("cgroup"), groups))
    monkeypatch.setattr(machine, "_GROUPS", Path("groups"))
    assert (machine.usable_cores(), machine.usable_memory()) == (1, 1000)
