import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import groundvec
from groundvec.cli import app

from support import COMMAND, ROOT, cli, write_lines


def test_every_option_has_help_and_is_an_argument_of_the_function():
    commands = typer.main.get_command(app).commands
    assert set(commands) == {
        "run",
        "export",
        "sample",
        "features",
        "extract",
        "merge",
        "score",
        "report",
        "similar",
        "convert",
        "fetch",
    }
    for name, command in commands.items():
        assert command.help and all(option.help for option in command.params), name
        arguments = set(inspect.signature(getattr(groundvec, "export_model" if name == "export" else name)).parameters)
        assert {option.name for option in command.params} - {"ray_address", "style"} == arguments, name


def test_heavy_libraries_are_imported_only_where_needed(bert, corpus, words, store, pairs):
    for arguments, absent in [
        (["--help"], {"numpy", "polars", "rich"}),
        (
            ["extract", bert, corpus, "--words", words, "-o", "v.zarr"],
            {"torch", "transformers", "gensim", "matplotlib"},
        ),
        (["score", store, "-b", pairs], {"torch", "transformers", "gensim", "onnxruntime", "onnx"}),
    ]:
        done = subprocess.run(
            [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, encoding="utf-8"
        )
        assert done.returncode == 0, done.stderr[-2000:]
        assert not absent & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("MODEL absent", "absent does not exist"),
        ("MODEL empty.txt", "empty.txt is empty"),
        ("MODEL other.txt", "None of the 12 target words occurs in other.txt"),
        ("./nowhere CORPUS", "nowhere does not exist"),
        ("no//such CORPUS", "Unknown model"),
        ("MODEL CORPUS --layers 3", "has no layer 3. It has 0 to 2"),
        ("MODEL CORPUS --layers last", "--layers last is not"),
        ("MODEL CORPUS --shard 2/2", "--shard 2/2 is not"),
        ("MODEL CORPUS -o old.zarr", "old.zarr exists"),
        ("MODEL CORPUS --device cpu --precision fp16", "only with --device cuda"),
        ("MODEL CORPUS --device cuda", "needs an NVIDIA driver"),
    ],
)
def test_a_mistake_gives_one_message_and_loses_nothing(bert, corpus, words, store, arguments, message):
    write_lines(Path("empty.txt"), [" "])
    write_lines(Path("other.txt"), ["nothing here"])
    shutil.copytree(store, "old.zarr")
    before = sorted(Path().rglob("*"))
    done = cli(
        "extract",
        "--words",
        words,
        "-o",
        "v.zarr",
        *({"MODEL": bert, "CORPUS": corpus}.get(a, a) for a in arguments.split()),
        status=1,
    )
    assert message in done.stderr and done.stderr.count("\n") == 1 and not done.stdout
    assert sorted(Path().rglob("*")) == before


def test_usage_errors_exit_with_2():
    assert "Missing" in cli("extract", status=2).stderr


def test_the_demo_from_a_wheel_that_nobody_may_write_to(bert):
    source = shutil.copytree(
        ROOT, "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "groundvec-*")
    )
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", "site", f"./{source}"],
        check=True,
        capture_output=True,
    )
    assert {path.name.split("-")[0] for path in Path("site").iterdir()} == {"bin", "groundvec"}
    environment = os.environ | {"PYTHONPATH": str(Path("site").resolve()), "XDG_CACHE_HOME": str(Path.cwd() / "cache")}
    environment.pop("NUMBA_CACHE_DIR", None)
    # What is left in the installation would survive its removal, and hide an editable one.
    code = "import groundvec; groundvec.sample(['a dog'], words=['dog'])"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert list(Path("cache").rglob("*.nbi")) and not list(Path("site").rglob("*.nbi"))
    # A file in the way of each cache folder stops even root from writing there.
    for blocked in "site/groundvec/kernels/__pycache__", "cache":
        shutil.rmtree(blocked)
        Path(blocked).touch()
    code = "import groundvec.cli; assert 'site' in groundvec.__file__; groundvec.cli.main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "run", "-m", bert], env=environment, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    assert "This is a demo" in done.stderr and "groundvec run corpus.txt" in done.stderr
    assert [line.split()[1] for line in done.stdout.splitlines()] == ["benchmark", "wordsim353", "simlex999"]
    assert Path("groundvec-demo/report.html").exists()


def test_a_study_does_not_depend_on_the_order_of_its_benchmarks(bert, corpus):
    first, second = (
        groundvec.run(corpus, bert, "s", benchmarks=names) for names in (["men", "simlex999"], ["simlex999", "men"])
    )
    assert first.sort("benchmark", "subset")["rho"].equals(second.sort("benchmark", "subset")["rho"])


def test_slips_between_commands_are_named(bert, corpus, store, caplog):
    for name in "glvoe.txt", "study/typo.zarr":
        with pytest.raises(groundvec.GroundvecError, match=f"{name} does not exist"):
            groundvec.run(corpus, name)
    with pytest.raises(groundvec.GroundvecError, match="needs a multimodal model"):
        groundvec.run(corpus, bert, modality="vis")
    shutil.copytree(store, "study/bert.zarr")
    with pytest.raises(groundvec.GroundvecError, match=r"stores in it: study.bert\.zarr"):
        groundvec.score("study")
    for name, words in ("default.parquet", None), ("own.parquet", ["dog"]):
        groundvec.sample(corpus, name, words=words)
        groundvec.extract(bert, name)
        assert ("was drawn for other words" in caplog.text) == bool(words)


def test_each_model_of_a_run_can_have_its_own_settings(bert, uniter, captions, regions, pairs):
    entries = [f"own={bert}:layers=0,2,subwords=summary, precision=int8", f"plain={bert}", f"u={uniter}:modality=vis"]
    groundvec.run(captions, entries, "study", benchmarks=pairs, features=regions, layers=1, contexts="max")
    jobs = [groundvec.load_vectors(f"study/{label}.zarr").attrs["job"] for label in ("own", "plain", "u")]
    assert [[job[key] for key in ("layers", "subwords", "precision", "modality", "contexts")] for job in jobs] == [
        [[0, 2], "summary", "int8", "lang", "max"],
        [[1], "mean", "fp32", "lang", "max"],
        [[1], "mean", "fp32", "vis", "max"],
    ]
    for entry, message in [
        (f"{bert}:layers=1", "needs a label"),
        (f"a={bert}:layer=1", "layer is repeated, or is none of the settings"),
        (f"a={bert}:subwords=cls", "subwords must be one of"),
        (f"a={bert}:modality=vis", "needs a global image region"),
        ("a=study/own.zarr:layers=2", "take no settings"),
    ]:
        with pytest.raises(groundvec.GroundvecError, match=message):
            groundvec.run(captions, entry, "other", benchmarks=pairs)
