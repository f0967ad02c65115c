import csv
import gzip
import io
import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import groundvec
from groundvec import GroundvecError
from groundvec.toolkit.corpus.reading import Corpus
from groundvec.toolkit.inputs.datasets import gensim_data
from groundvec.toolkit.inputs.pairs import read_pairs
from groundvec.toolkit.inputs.words import read_norms, read_words

from support import DATA, needs_shared, write_lines

TABLES = {
    "pairs": (
        read_pairs,
        [["word1", "word2", "score"], ["café", "null", 1.5], ["ice cream", "true", 7.25], ["größe", "dog", 3.0]],
    ),
    "norms": (read_norms, [["Word", "Bigram", "Conc.M"], ["café", 0, 4.5], ["Inf", 0, 1.25], ["ice cream", 1, 5.0]]),
    "words": (read_words, [["word", "count"], ["café", 3], ["null", 2], ["ice cream", 1]]),
    "corpus": (
        lambda path: pl.concat(Corpus(path).chunks()),
        [["image", "caption"], [1, 'A "café", open; late'], [2, "#1 fan"]],
    ),
    "vectors": (
        lambda path: (v := groundvec.load_vectors(path), v.words, v.layer().tolist())[1:],
        [["word", "a", "b"], ["café", 0.5, -1.25], ["dog", 2.5, 3.5]],
    ),
}


def as_text(rows, delimiter=",", **options):
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def as_workbook(rows):
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        book.add_worksheet("empty")
        sheet = book.add_worksheet("data")
        for number, row in enumerate([["My table"], [], *rows], 1):
            sheet.write_row(number, 1, row)
    return content.getvalue()


SAVED = {
    "bom": lambda rows: as_text(rows).encode("utf-8-sig"),
    "crlf": lambda rows: as_text(rows).replace("\n", "\r\n").encode(),
    "cr": lambda rows: as_text(rows).replace("\n", "\r").encode(),
    "utf-16": lambda rows: as_text(rows, "\t").encode("utf-16"),
    "windows-1252": lambda rows: as_text(rows).encode("cp1252"),
    "decimal commas": lambda rows: re.sub(r"(\d)\.(\d)", r"\1,\2", as_text(rows, ";")).encode(),
    "sep line": lambda rows: ("sep=;\n" + as_text(rows, ";")).encode(),
    "quoted": lambda rows: as_text(rows, quoting=csv.QUOTE_ALL).encode(),
    "title": lambda rows: ("My data, second version\n\n" + as_text(rows)).encode(),
    "comments": lambda rows: ("# by me\n" + as_text(rows[:2]) + "# checked\n" + as_text(rows[2:])).encode(),
    "empty rows": lambda rows: as_text(rows).replace("\n", "\n,,\n \n").encode(),
    "header case": lambda rows: as_text([[name.upper() for name in rows[0]], *rows[1:]]).encode(),
    "spaces": lambda rows: as_text([[f" {cell} " for cell in row] for row in rows]).encode(),
    "gzip": lambda rows: gzip.compress(as_text(rows).encode()),
    "workbook": as_workbook,
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("kind", TABLES)
def test_files_as_people_save_them(kind, form):
    read, rows = TABLES[kind]
    Path("t.csv").write_text(as_text(rows), encoding="utf-8")
    clean = read(Path("t.csv"))
    (path := Path("t.xlsx" if form == "workbook" else "t.csv")).write_bytes(SAVED[form](rows))
    assert len(clean[0] if kind == "vectors" else clean) == len(rows) - 1
    assert read(path).equals(clean) if isinstance(clean, pl.DataFrame) else read(path) == clean


@given(
    st.lists(st.text("abé猫Ж ,;\"\n'|", min_size=1, max_size=12).map(str.strip).filter(bool), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_written_table_reads_back(tmp_path_factory, texts, delimiter, encoding):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(as_text([["image", "text"], *enumerate(texts, 1)], delimiter).encode(encoding))
    assert pl.concat(Corpus(path).chunks())["text"].to_list() == texts


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "text", [";\n;", ",\n;", "A dog runs.\nIt barks, twice.\n\nThen it sits; it waits, too.\nThe end."]
)
def test_lines_inside_a_field_do_not_choose_the_separator(delimiter, text):
    Path("t.csv").write_bytes(as_text([["image", "text"], [1, text], [2, text]], delimiter).encode())
    assert pl.concat(Corpus(Path("t.csv")).chunks())["text"].to_list() == [text] * 2


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a,b,1,2", "c,d,3,4"], "line 1: cannot tell which column holds the score"),
        (["a,b,c,1.5", "d,e,f,3"], "line 1: cannot tell which two columns"),
        (["word1,word2,score", "a,b,1", "c,d,high"], "line 3: the score 'high' is not a number"),
        (["a,b,n/a", "c,d,1", "e,f,2"], "line 1: the score 'n/a' is not a number"),
        (["a,b,1", "c,d,nan", "e,f,2"], "line 2: the score 'nan' is not a number"),
        (["word1,word2,score", "a,b,1", "c,d,1,5"], "line 3: more fields"),
        (["a,b,1", "c,d,2", "e,f,1,5"], "line 3: a number more"),
        (["a;b;1.5", "c;d;1,234"], "line 2: .* has a comma"),
        (["a,b,1", 'c,"d,2', "e,f,3"], "line 2: a quoted field is not closed"),
        (["word1,word2,score"], "holds no word pairs"),
    ],
)
def test_bad_pair_files(lines, message):
    with pytest.raises(GroundvecError, match=rf"p\.csv.*{message}"):
        read_pairs(write_lines(Path("p.csv"), lines))


def test_plain_word_lists():
    assert read_words(write_lines(Path("w.txt"), ["# mine", "word", " Owl ", "", "owl", "ice  cream"])) == [
        "word",
        "owl",
        "ice cream",
    ]
    with pytest.raises(GroundvecError, match="line 1"):
        read_words(write_lines(Path("w.txt"), ["dog, cat, bird"]))


def test_mixed_encodings_and_long_lines_are_named():
    Path("c.txt").write_bytes("café\n".encode() + "café\n".encode("cp1252"))
    with pytest.raises(GroundvecError, match="line 2: not text, or in mixed encodings"):
        list(Corpus("c.txt").chunks())
    with pytest.raises(GroundvecError, match="line 2 is past the limit of 1,000,000 characters"):
        list(Corpus(write_lines(Path("c.txt"), ["short", "a" * 3_000_000])).chunks())
    Path("c.txt.gz").write_bytes(gzip.compress(b"a dog\n" * 1000)[:-9])
    with pytest.raises(GroundvecError, match="cut short"):
        list(Corpus("c.txt.gz").chunks())


@pytest.mark.parametrize(
    ("name", "content", "row"),
    [
        ("a.json", {"annotations": [{"image_id": 42, "id": 7, "caption": " A dog\n"}]}, ("A dog", "42", "coco")),
        (
            "a.json",
            {"annotations": [[{"original_text": "Tom ran", "text": "[male] ran", "photo_flickr_id": "42"}]]},
            ("Tom ran", "42", "vist"),
        ),
        ("a.json", [{"image": "val2014/COCO_val2014_000000000042.jpg", "caption": ["A dog"]}], ("A dog", "42", "coco")),
        (
            "a.json",
            {"images": [{"filename": "42.jpg", "imgid": 0, "sentences": [{"raw": "A dog"}]}]},
            ("A dog", "42", "a"),
        ),
        (
            "a.json",
            {"images": [{"id": 1, "file_name": "0002.jpg"}], "annotations": [{"image_id": 1, "caption": "A dog"}]},
            ("A dog", "2", "a"),
        ),
        ("a.json", [{"imgid": 9, "cocoid": 42, "sentences": ["A dog"]}], ("A dog", "42", "coco")),
        ("a.jsonl", {"sentences": ["A dog"], "id": "v_42", "img_path": "v_42"}, ("A dog", "42", "vist")),
    ],
)
def test_caption_schemas(name, content, row):
    assert pl.concat(Corpus(write_lines(Path(name), [json.dumps(content)])).chunks()).rows() == [row]


def test_a_sample_in_another_format_keeps_its_sources():
    rows = [("A dog", "1", "coco"), ("A cat", "1", "mine")]
    sample = pl.DataFrame(rows, ["text", "image", "source"], orient="row").with_row_index()
    for name, write in (
        ("s.csv", sample.write_csv),
        ("s.txt", sample.write_csv),
        ("s.jsonl", sample.write_ndjson),
        ("s.parquet", sample.write_parquet),
    ):
        write(name)
        assert next(Corpus(name).chunks()).rows() == rows
    assert next(Corpus(sample.rename({"text": "caption"})).chunks())["source"].to_list() == ["coco", "corpus"]


def test_json_forms_and_no_break_spaces():
    records = [{"text": "A\u00a0dog"}, {"text": "A cat"}]
    for name, lines in ("a.json", map(json.dumps, records)), ("a.jsonl", [json.dumps(records, indent=1)]):
        assert next(Corpus(write_lines(Path(name), lines)).chunks())["text"].to_list() == ["A dog", "A cat"]


def test_unusual_columns_and_unquoted_tabs():
    pl.DataFrame({"said": ["A dog"], "pic": [42]}).write_parquet("a.parquet")
    with pytest.raises(GroundvecError, match="--text-column"):
        list(Corpus("a.parquet").chunks())
    assert next(Corpus("flickr=a.parquet", "said", "pic").chunks()).rows() == [("A dog", "42", "flickr")]
    texts = ['"Stop" it says', '"Open to', 'a 12"']
    assert (
        next(Corpus(write_lines(Path("a.tsv"), ["image\ttext", *(f"1\t{text}" for text in texts)])).chunks())[
            "text"
        ].to_list()
        == texts
    )


def test_paragraphs_and_wikipedia_become_sentences():
    paragraph = "Dr. Smith walked the dog along the river. " * 10
    assert next(Corpus(write_lines(Path("p.txt"), [paragraph])).chunks()).height == 10
    assert next(Corpus("p.txt", split="lines").chunks()).height == 1
    assert next(Corpus(write_lines(Path("c.txt"), ["A dog. It runs. Fast."])).chunks()).height == 1
    texts = pl.concat(Corpus(gensim_data("enwiki-table-markup.xml.bz2")).chunks())["text"]
    assert len(texts) > 100 and not texts.str.contains(r"\[\[|'''|^=").any()


def test_vector_files():
    lines = ["Dog 9 9", "dog 1 2", "ice_cream 3 4", ". . . 5 6", "zero 0 0", "other 7 8"]
    for content in lines, ["6 2", *(line + " " for line in lines)], [line.replace("g ", "g\t") for line in lines]:
        vectors = groundvec.load_vectors(write_lines(Path("v.txt"), content), ["dog", "ice cream", "zero"])
        assert (
            vectors["dog", 0].tolist(),
            vectors["ice cream", 0].tolist(),
            "zero" in vectors,
            "other" in vectors,
        ) == ([1, 2], [3, 4], False, False)
    for content, message in [
        (["a 1 2 3", "other 1 2", "dog 1 2 3"], "line 2: 2 numbers, where the first has 3"),
        (["a 1 2", "dog 1 x"], "line 2: 'x' is not a number"),
        (["a 1 x 3 4", "dog 1 2 3 4"], "line [12]"),
        (["a 1 2", "dog 1 2\f3"], "line 2: .* is not a number"),
        (["3 2", "dog 1 2"], "promises 3 words"),
    ]:
        with pytest.raises(GroundvecError, match=message):
            groundvec.load_vectors(write_lines(Path("v.txt"), content), ["dog"])
    Path("v.bin").write_bytes(b"2 3\ndog " + np.ones(3, "<f4").tobytes() + b"\ncat \0")
    with pytest.raises(GroundvecError, match="cut short or damaged at word 2"):
        groundvec.load_vectors("v.bin")


def listed_rows(prefix):
    """(file, rows) from the data's own table of sources."""
    lines = (DATA / "SOURCES.md").read_text(encoding="utf-8").splitlines()
    cells = [line.split(" | ") for line in lines if line.startswith(f"| `{prefix}")]
    return [
        (DATA / row[0].strip("| `"), int(count[0].replace(",", "")))
        for row in cells
        if (count := re.match(r"[\d,]+", row[2]))
    ]


@needs_shared
def test_every_real_pair_file_caption_file_and_the_norms():
    files = listed_rows("benchmarks/") + listed_rows("paper/benchmarks")
    assert len(files) == 37
    assert [(path.name, read_pairs(path).height) for path, _ in files] == [(path.name, rows) for path, rows in files]
    assert read_pairs(DATA / "benchmarks/original/SimLex-999/SimLex-999.txt").row(0) == ("old", "new", 1.58)
    assert read_pairs(DATA / "benchmarks/original/MEN/MEN_dataset_lemma_form_full").row(0) == ("sun", "sunlight", 50)
    for path, rows in listed_rows("coco/") + listed_rows("vist/"):
        assert sum(map(len, Corpus(path).chunks())) == rows * (5 if "karpathy" in path.name else 1), path
    text, workbook = (read_norms(path) for path, _ in listed_rows("concreteness/"))
    assert text.height == 39_954 and text.equals(workbook) and {"null", "true", "inf"} <= set(text["word"])
