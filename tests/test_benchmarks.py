import json
import subprocess
import sys
from pathlib import Path

import pytest

import groundvec

from support import ROOT


@pytest.mark.slow
def test_the_speed_suite_works(store, pairs):
    subprocess.run(
        [sys.executable, ROOT / "benchmarks/run.py", "--size", "tiny", "--device", "cpu", "-o", "r.json"], check=True
    )
    record = json.loads(Path("r.json").read_text())
    assert len({result["section"] for result in record["results"]}) == 12
    assert record["machine"]["versions"]["groundvec"] == groundvec.__version__
    table = subprocess.check_output(
        [sys.executable, ROOT / "benchmarks/transforms.py", store, "-b", pairs, "--most", "3"], text=True
    )
    assert [line.split()[0] for line in table.splitlines()] == ["transform", "none", "drop:K"]
