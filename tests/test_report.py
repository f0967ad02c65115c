import csv
import itertools
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import groundvec
from groundvec import GroundvecError

from support import write_lines

HOSTILE = ["<script>document.title='ran'</script>", "=1+1", "50%_a&b", "[x]", "$\\input{x}^~#"]
WORDS = [word.lower() for word in HOSTILE] + ["dog", "cat", "bird"]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.xdist_group("report")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    pairs = pl.DataFrame(
        [(a, b, random.random()) for a, b in itertools.combinations(WORDS, 2)],
        ["word1", "word2", "score"],
        orient="row",
    )
    matrices = random.normal(size=(4, len(WORDS), 8)).astype(np.float32)
    models = {
        label: groundvec.Vectors(
            "", WORDS, [0, 1], 8, np.ones(len(WORDS)), {"model": {"name": label}}, matrices[place:].__getitem__
        )
        for place, label in enumerate(HOSTILE[:3])
    }
    corpus = pl.DataFrame(
        {"text": [f"{HOSTILE[0]} {word} $x^$" for word in WORDS], "image": None, "source": HOSTILE[1]}
    )
    benchmarks = {HOSTILE[4]: pairs, "_b": pairs[:9], "none": pairs[:2]}
    groundvec.report(models, folder / "report.html", benchmarks, norms=dict.fromkeys(WORDS[1:], 4.5), corpus=corpus)
    return folder / "report.html"


def test_every_table_and_figure_is_beside_the_page(page):
    names = {path.name.split("-")[0] + path.suffix for path in page.with_name("report-files").iterdir()}
    assert {f"table{n}.{kind}" for n in (1, 2, 4, 5, 6, 7, 8) for kind in ("csv", "tex")} <= names
    assert {f"figure{n}.pdf" for n in (1, 3, 4, 5)} <= names


def test_no_csv_cell_is_a_formula(page):
    cells = [
        cell
        for path in page.parent.rglob("*.csv")
        for row in csv.reader(path.read_text(encoding="utf-8").splitlines())
        for cell in row
    ]
    assert "'=1+1" in cells and "50%_a&b" in cells
    assert not any(cell.startswith(("=", "@", "+")) for cell in cells)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(page):
    tables = [path.read_text(encoding="utf-8") + r"\clearpage" for path in page.parent.rglob("*.tex")]
    write_lines(
        Path("all.tex"), [r"\documentclass{article}\usepackage{booktabs}\begin{document}", *tables, r"\end{document}"]
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"], capture_output=True, errors="replace"
    )
    assert done.returncode == 0, done.stdout[-2000:]
    assert r"50\%\_a\&b" in "".join(tables)


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_in_a_browser(page):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        tab, requests, errors = browser.new_page(viewport={"width": 375, "height": 700}, offline=True), [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda message: errors.append(message.text))
        tab.goto(page.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.as_uri()]
        assert (
            tab.title() != "ran"
            and HOSTILE[0] in tab.inner_text("header")
            and HOSTILE[0] in tab.inner_text("#figure5-examples")
        )
        assert "No ρ" in tab.inner_text("#finding")
        assert tab.evaluate("document.documentElement.scrollWidth") <= 375
        assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        tab.click("#pairs th:nth-child(4)")
        human = [float(text) for text in tab.locator("#pairs td:nth-child(4)").all_inner_texts()]
        assert len(human) == 25 and human == sorted(human)
        tab.fill("#search", "DOG =1+1")
        assert tab.locator("#pairs td:nth-child(2)").all_inner_texts() == ["=1+1"]
        assert not errors
        browser.close()


def test_published_figures_are_labelled_and_only_for_the_papers_models(store, pairs):
    ours = groundvec.load_vectors(store)
    paper = replace(ours, label="bert", attrs=ours.attrs | {"model": {"name": "bert", "paper_model": "bert"}})
    best = groundvec.report([ours, paper], "r.html", {"RG65": pairs, "mine": pairs})
    assert best.filter(subset="all")["published_rho"].to_list() == [None, None, 0.8124, None]
    assert "bert, as published" in Path("r.html").read_text(encoding="utf-8")
    Path("r-files/mine.tex").write_text("notes")
    with pytest.raises(GroundvecError, match="never replaces"):
        groundvec.report(ours, "r.html", pairs, overwrite=True)


@pytest.mark.parametrize("name", ["report.html", "report-files/table4-best-layers.tex"])
def test_run_restores_a_lost_file_and_spares_an_edited_one(store, corpus, pairs, name):
    def run(**options):
        groundvec.run(corpus, store, "study", benchmarks=pairs, **options)

    run()
    Path("study/report-files/.~lock.scores.csv#").touch()
    (path := Path("study", name)).unlink()
    run()
    path.write_bytes(edited := path.read_bytes() + b"mine")
    with pytest.raises(GroundvecError, match=f"{name} exists.*changed since"):
        run(transform="center", overwrite=True)
    assert path.read_bytes() == edited
