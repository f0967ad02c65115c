"""What release 0.1.0 stored. The files in stored/ are never made again."""

import json
import logging
import shutil
from dataclasses import dataclass, field, fields
from pathlib import Path

import pytest

import groundvec
from groundvec import GroundvecError
from groundvec.export import folder as exporting
from groundvec.export.encoder import Encoder
from groundvec.export.manifest import Manifest, identity
from groundvec.toolkit.artifacts.jobs import Job
from groundvec.toolkit.extraction import job
from groundvec.toolkit.images.regions.sources import Source, find_sources
from groundvec.toolkit.stores.arrays import finish_group

from support import WORDS, assert_same, image_regions, make_stack, tsv_line, write_lines

STORED = Path(__file__).parent / "stored" / "version-1"


def run_study(**options):
    features = ["inputs/features.tsv", "inputs/arrays"]
    options |= {"benchmarks": "inputs/pairs.tsv", "features": features, "layers": "2"}
    return groundvec.run("inputs/captions.csv", "model", "study", **options)


def chunks_and_sample():
    return {
        path: path.stat().st_mtime_ns
        for pattern in ("*.zarr/*/c/**/*", "*.parquet")
        for path in Path("study").glob(pattern)
    }


def test_a_finished_study_is_current_and_then_goes_by_todays_rule(caplog, monkeypatch):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    before = chunks_and_sample()
    with caplog.at_level(logging.INFO, "groundvec"):
        run_study()
    assert chunks_and_sample() == before and "model.zarr is current" in caplog.text
    monkeypatch.delattr(Source, "first_fingerprint")
    run_study()
    assert chunks_and_sample() == before


def test_a_study_whose_features_have_changed_is_not_adopted():
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    write_lines(Path("inputs/features.tsv"), [tsv_line(image, *image_regions(image + 3)) for image in (3, 6)])
    with pytest.raises(GroundvecError, match=r"regions\.zarr differs from this run in its sources"):
        run_study()


def test_the_first_fingerprint_of_a_large_file():
    Path("large.tsv").write_bytes(bytes(range(251)) * 300_000)
    assert find_sources(Path("large.tsv"))[0].first_fingerprint() == "5a6ed718b7944014"


def test_damage_to_a_folder_without_a_listing_shows():
    folder = shutil.copytree(STORED / "model", Path("model"))
    groundvec.load_model(folder)
    with (folder / "weights.bin").open("rb+") as file:
        file.write(bytes(64))
    with pytest.raises(GroundvecError, match="is damaged"):
        groundvec.load_model(folder)


def test_int8_of_two_releases_is_current_but_does_not_merge(bert, corpus, pairs, monkeypatch):
    options = {"benchmarks": pairs, "precision": "int8"}
    with monkeypatch.context() as patch:
        patch.setattr(job, "INT8_RECIPE", None)
        groundvec.run(corpus, bert, "study", **options)
        groundvec.extract(bert, corpus, "0.zarr", shard=(0, 2), **options)
    before = chunks_and_sample()
    groundvec.run(corpus, bert, "study", **options)
    groundvec.extract(bert, corpus, "1.zarr", shard=(1, 2), **options)
    assert chunks_and_sample() == before
    with pytest.raises(GroundvecError, match="differ in int8 weights"):
        groundvec.merge(["0.zarr", "1.zarr"], "all.zarr")


def test_a_new_field_changes_no_fingerprint_until_it_is_used():
    @dataclass(frozen=True)
    class Later(Encoder):
        window: int | None = field(default=None, kw_only=True)

    encoder = Manifest.load(STORED / "model").encoder
    same = {entry.name: getattr(encoder, entry.name) for entry in fields(encoder)}
    assert repr(identity(Later(**same))) == repr(identity(encoder)) != repr(identity(Later(**same, window=8)))
    assert repr(identity(encoder)) == repr(json.loads((STORED / "model/groundvec.json").read_text())["encoder"])


def test_a_new_setting_leaves_earlier_outputs_current():
    @dataclass(frozen=True)
    class Later(Job):
        words: list[str]
        cased: bool = False

    assert Later(WORDS).differences({"words": WORDS}) == []
    assert Later(WORDS, cased=True).differences({"words": WORDS}) == ["cased"]


def test_a_traced_gpt2_stays_usable_and_its_store_current(corpus, pairs, monkeypatch):
    checkpoint = make_stack(Path("gpt"), "gpt2", n_positions=96)
    with monkeypatch.context() as patch:  # as that release exported it
        patch.setattr(exporting, "describe_stack", lambda config: None)
        groundvec.run(corpus, f"gpt={groundvec.export_model(checkpoint, 'traced')}", "study", benchmarks=pairs)
    traced = groundvec.load_vectors("study/gpt.zarr")
    finish_group(Path("study/gpt.zarr"), {"model": {k: v for k, v in traced.attrs["model"].items() if k != "revision"}})
    assert_same(
        groundvec.extract(checkpoint, corpus, words=WORDS), groundvec.extract("traced", corpus, words=WORDS), 1e-4
    )
    before = chunks_and_sample()
    groundvec.run(corpus, checkpoint, "study", benchmarks=pairs)
    assert chunks_and_sample() == before and groundvec.load_model(checkpoint).manifest.stack
    with pytest.raises(GroundvecError, match="differs from this run in its model"):
        groundvec.run(corpus, make_stack(checkpoint, "gpt2", n_positions=80), "study", benchmarks=pairs)
