"""Runs the docs' `sh` and `python` blocks and the notebook, with tiny models in the cache under the real names."""

import json
import re
import shlex
import shutil

import pytest
import torch
import typer
from PIL import Image

import groundvec
from groundvec.cli import app
from groundvec.export.weights import Weights

from support import ROOT, SIZES, WORDS, image_regions, make_model, make_volta, sentences, tsv_line, write_lines

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
pytestmark = pytest.mark.xdist_group("docs")


@pytest.fixture(scope="module")
def example_files(tmp_path_factory, home, detector, pairs):
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(home / "downloads", folder / "home/downloads")
    bert = make_model(
        folder / "home/downloads/google-bert--bert-base-uncased", "bert", **SIZES | {"num_hidden_layers": 12}
    )
    shutil.copytree(bert, folder / "home/downloads/roberta-base")
    shutil.copytree(detector, folder / "home/models-1/detector")
    checkpoint = make_volta(folder / "ctrl_lxmert", "lxmert", v_feature_size=2048)
    lxmert = groundvec.export_model(
        "lxmert", folder / "home/models-1/lxmert", checkpoint=checkpoint, random_weights=True
    )
    model = groundvec.load_model(lxmert)
    weights = Weights(lxmert, model.manifest.tensors)
    torch.save({name: torch.from_numpy(weights.read(name)) for name in weights.index}, checkpoint / "pytorch_model.bin")
    write_lines(folder / "corpus.txt", sentences(50))
    write_lines(folder / "words.txt", WORDS)
    write_lines(folder / "glove.txt", [f"{word.replace(' ', '_')} {n} {n % 3 - 1} 1" for n, word in enumerate(WORDS)])
    write_lines(folder / "features.tsv", [tsv_line(image, *image_regions(image, width=2048)) for image in (1, 2)])
    shutil.copy(pairs, folder / "my-pairs.csv")
    captions = [{"image_id": number % 2 + 1, "caption": text} for number, text in enumerate(sentences(20))]
    (folder / "captions.json").write_text(json.dumps({"annotations": captions}))
    (folder / "photos").mkdir()
    for image in 1, 2:
        Image.new("RGB", (40, 30), (100 * image, 0, 200)).save(folder / f"photos/{image}.jpg")
    return folder


@pytest.fixture
def examples(example_files, tmp_path, monkeypatch):
    shutil.copytree(example_files, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("home"))
    monkeypatch.setenv("GROUNDVEC_HOME", str(example_files / "home"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, examples):
    text, names, commands = page.read_text(encoding="utf-8"), {}, typer.main.get_command(app).commands
    assert text.startswith("# ")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, names)
        for line in re.findall(r"^groundvec (.*)", block.replace("\\\n", ""), re.MULTILINE):
            name, *arguments = shlex.split(line, comments=True)
            # Blocks in other languages need real data or a cluster, so only their options are checked.
            context = commands[name].make_context(name, arguments)
            if language == "sh":
                with context:
                    commands[name].invoke(context)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
        assert linked.exists() and (
            not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
        )


def test_notebook(examples):
    names = {}
    for cell in json.loads((ROOT / "docs/tour.ipynb").read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["vectors"].layers == list(range(13))
