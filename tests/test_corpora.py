"""Corpora as linguists have them. Each gives the rows of its plain sentences, or a message that names the cause."""

import json
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import groundvec
from groundvec import GroundvecError
from groundvec.toolkit.corpus import chunks
from groundvec.toolkit.corpus.reading import Corpus
from groundvec.toolkit.inputs import text as text_files
from groundvec.toolkit.inputs.datasets import gensim_data

from support import DATA, assert_same, needs_shared, write_lines

CLEAN = ["The dog runs.", "It won't eat the cat's \"ice cream\" (yet), will it?", "我的猫很小。"]
TOKENS = [
    ["The", "dog", "runs", "."],
    ["It", "wo", "n't", "eat", "the", "cat", "'s", '"', "ice", "cream", '"', "(", "yet", ")", ",", "will", "it", "?"],
    ["我", "的", "猫", "很", "小", "。"],
]
PROSE = [
    "The old dog walked slowly along the river until it found a shop that sold ice cream to anyone who asked.",
    "Nobody minded.",
    "A well-known cat watched it from the wall, and thought about all the birds that had left for the winter.",
    "Then it slept.",
]


def rows(corpus, **options):
    return pl.concat(Corpus(corpus, **options).chunks())


def texts(corpus, **options):
    return rows(corpus, **options)["text"].to_list()


def treebank_line(number, form, misc="_"):
    return "\t".join([str(number), form, *"_______", misc])


@pytest.mark.parametrize("column", ["sentence", "tokens"])
def test_token_lists_are_sentences(column):
    frame = pl.DataFrame({column: TOKENS, "tags": TOKENS})
    frame.write_ndjson("c.jsonl")
    frame.write_json("c.json")
    frame.write_parquet("c.parquet")
    write_lines(Path("bare.jsonl"), map(json.dumps, TOKENS))
    arrays = pd.DataFrame({column: [np.array(tokens) for tokens in TOKENS]})
    for corpus in "c.jsonl", "c.json", "c.parquet", "bare.jsonl", frame, arrays, TOKENS:
        assert texts(corpus) == CLEAN


@pytest.mark.parametrize("captions", [["A dog runs.", "Dog", "Two dogs"], ["一只狗在草地上跑", "草地上有一只狗"]])
def test_a_list_of_captions_is_a_row_each(captions):
    assert texts(pl.DataFrame({"caption": [captions, []], "image": [1, 2]})) == captions


def test_conllu(bert):
    blocks = [[treebank_line(n, form) for n, form in enumerate(tokens, 1)] for tokens in TOKENS]
    bare = write_lines(Path("bare.txt"), [line for block in blocks for line in [*block, ""]])
    noted = [["# sent_id = 1", f"# text = {text}", *block, ""] for text, block in zip(CLEAN, blocks, strict=True)]
    path = write_lines(Path("c.conllu"), [line for block in noted for line in block])
    assert texts(path) == texts(bare) == CLEAN
    assert_same(*(groundvec.extract(bert, corpus, words=["dog", "ice cream"]) for corpus in (path, CLEAN)), 0)
    german = [("1-2", "Zum"), (1, "Zu"), (2, "dem"), (3, "Weg", "SpaceAfter=No"), ("3.1", "geht"), (4, "!")]
    assert texts(write_lines(path, [treebank_line(*token) for token in german])) == ["Zum Weg!"]
    with pytest.raises(GroundvecError, match="line 5: in CoNLL-U an empty line"):
        texts(write_lines(path, blocks[0] + blocks[1]))


@pytest.mark.parametrize(
    ("name", "prefix", "image"),
    [
        ("Flickr8k.token.txt", "100{n}_ab.jpg#0\t", "1000_ab"),
        ("results.tsv", "100{n}_ab.jpg#0\t", "1000_ab"),
        ("c.txt", "100{n}_ab.jpg,", "1000_ab"),
        ("leipzig.txt", "{n}7\t", None),
        ("numbered.txt", "{n}. ", None),
        ("kaldi.txt", "84-121123-000{n} ", None),
    ],
)
def test_an_id_before_the_sentence(name, prefix, image):
    found = rows(write_lines(Path(name), [prefix.format(n=n) + text for n, text in enumerate(CLEAN)]))
    assert (found["text"].to_list(), found["image"][0]) == (CLEAN, image)


@pytest.mark.parametrize(
    "lines",
    [
        ["2 dogs run", "3 cats sit", "7 birds fly"],
        ["A man riding a wave on top of a surfboard", "A dog is sitting on a bench in the park", "Two cats."],
        ["a man riding a wave on top of a surfboard", "a dog is sitting on a bench in the park", "two cats"],
        ["<unk> dogs run", "[male] sees a dog", "A dog (Canis lupus) runs 24/7"],
    ],
)
def test_sentences_that_resemble_something_else(lines):
    assert texts(write_lines(Path("c.txt"), lines)) == lines


@pytest.mark.parametrize("width", [40, 55, 70, 78, 100])
def test_wrapped_prose(width):
    paragraphs = [" ".join(PROSE), " ".join(PROSE[2:])]
    Path("c.txt").write_text("\n\n".join(textwrap.fill(paragraph, width) for paragraph in paragraphs))
    assert ("ice\ncream" in Path("c.txt").read_text()) == (width == 78)
    assert texts("c.txt") == texts("c.txt", split="sentences") == PROSE + PROSE[2:]
    assert groundvec.sample("c.txt", words=["ice cream"])["text"].to_list() == PROSE[:1]
    assert len(texts("c.txt", split="lines")) == Path("c.txt").read_text().count("\n")


def test_a_typesetters_hyphens_are_closed():
    lines = [
        "The dog lay down on the old red car-",
        "pet beside the window, under an um-",
        "brella that was left by a skate-",
    ]
    assert texts(write_lines(Path("c.txt"), [*lines, "boarder."])) == ["".join(lines).replace("-", "") + "boarder."]


@pytest.mark.parametrize(
    ("name", "lines", "look"),
    [
        ("c.txt", [json.dumps({"text": text}) for text in CLEAN], "JSON or Python lists"),
        ("c.csv", ["sentence", "\"['The', 'dog']\""], "JSON or Python lists"),
        ("c.xml", ['<?xml version="1.0"?>', "<text>", "<s>A dog runs.</s>", "</text>"], "XML or HTML"),
        ("c.txt", ["The/DT dog/NN runs/VBZ ./."], "tagged words"),
        ("c.txt", ["(S (NP (DT The) (NN dog))", "(VP (VBZ runs)))"], "parse trees"),
        ("c.srt", ["1", "00:00:01,000 --> 00:00:02,000", "A dog runs."], "subtitles"),
        ("c.txt", ["dog 0.1 0.2", "cat 0.3 0.4", "owl 0.5 0.6"], "numbers"),
        ("c.txt", ["The\tDT", "dog\tNN", "runs\tVBZ"], "a table"),
        ("c.txt", ["A dog runs.\tpositive", "A cat sits.\tnegative"], "a table"),
        ("c.txt", ["The", "dog", "runs", ".", "", "It", "barks"], "a word a line"),
    ],
)
def test_what_is_not_running_text_is_refused(name, lines, look):
    with pytest.raises(GroundvecError, match=f"{name} looks like {look}, not running text"):
        texts(write_lines(Path(name), lines))
    assert texts(name, split="lines")[-1].strip('"') == lines[-1].strip('"')


def test_a_table_without_a_header_goes_by_numbers():
    write_lines(Path("c.txt"), ["A dog runs.\tpositive\t4", "A cat sits.\tnegative\t5"])
    assert rows("c.txt", text_column="1", image_column="3").rows() == [
        ("A dog runs.", "4", "c"),
        ("A cat sits.", "5", "c"),
    ]


@pytest.mark.parametrize(
    ("content", "name"), [(b"%PDF-1.4\na dog", "a PDF document"), (b"{\\rtf1 a dog}", "an RTF document")]
)
def test_other_formats_are_refused_by_name(content, name):
    Path("c.txt").write_bytes(content)
    with pytest.raises(GroundvecError, match=name):
        texts("c.txt")


def test_a_folder_is_one_source(bert, pairs):
    Path("books/more").mkdir(parents=True)
    write_lines(Path("books/a.txt"), CLEAN[:1])
    Path("books/more/b.txt.zst").write_bytes(text_files.zstd.compress("\n".join(CLEAN[1:]).encode()))
    for name in "README.md", ".DS_Store", "cover.jpg":
        write_lines(Path("books", name), ["Not a dog."])
    Path("books/empty.txt").touch()
    groundvec.sample("books", "books/study/sample.parquet", words=["dog"])
    for corpus in "books", ["books"]:
        assert rows(corpus).rows() == [(text, None, "books") for text in CLEAN]
    assert rows("books/more/b.txt.zst")["source"][0] == "b"
    before = Corpus("books").fingerprint()
    write_lines(Path("books/a.txt"), ["Another dog."])
    assert Corpus("books").fingerprint() != before


def test_a_tables_rows_split_into_sentences():
    (frame := pl.DataFrame({"text": [" ".join(PROSE[:2]), PROSE[2]], "image": [1, 2]})).write_csv("c.csv")
    for corpus in "c.csv", frame:
        assert rows(corpus, split="sentences")["text", "image"].rows() == list(zip(PROSE, "112", strict=False))


def test_a_caption_may_start_with_a_hash():
    assert texts(write_lines(Path("c.csv"), ["text,image", "#blessed dog,", "# a note", "A cat,2"])) == [
        "#blessed dog",
        "A cat",
    ]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Собака бежит по улице.", "cp1251"),
        ("He said “the dog runs” and didn’t stop.", "mac_roman"),
        ("Işık ve ışık. İnsan dağda yaşıyor, çocuk ağaç altında.", "cp1254"),
        ("Pies biegnie przez łąkę, a kot śpi na słońcu.", "cp1250"),
    ],
)
@pytest.mark.parametrize("filler", [0, 5000])
def test_other_encodings_are_not_taken_for_windows_1252(text, encoding, filler):
    Path("c.txt").write_bytes(("A dog runs.\n" * filler + text + "\nA cat sits." * filler).encode(encoding))
    with pytest.raises(GroundvecError, match=r"old encoding.*Save it as UTF-8"):
        texts("c.txt")


@pytest.mark.parametrize(
    "text", ["He said “stop” and didn’t.", "Le garçon a mangé une crème brûlée.", "Der Bär läuft."]
)
def test_windows_1252(text):
    Path("c.txt").write_bytes(text.encode("cp1252"))
    assert texts("c.txt") == [text]


def test_one_image_id_in_two_folders(bert, lxmert, regions):
    captions = pl.DataFrame({"caption": ["A cat", "A dog"], "image": ["cats/001.jpg", "dogs/001.jpg"]})
    groundvec.sample(captions, "s.parquet", words=["dog"])
    assert groundvec.extract(bert, "s.parquet").counts.tolist().count(1) == 1
    for use in (
        lambda: groundvec.extract(lxmert, captions, features=regions),
        lambda: groundvec.extract(lxmert, "s.parquet", features=regions),
        lambda: groundvec.sample(captions, features=regions),
        lambda: groundvec.embed(lxmert, captions["caption"], "dog", images=captions["image"], features=regions),
    ):
        with pytest.raises(GroundvecError, match=r"cats/001\.jpg and dogs/001\.jpg are ambiguous"):
            use()
    one = captions.with_columns(image=pl.Series(["photos/001.jpg", "/data/photos/1.jpg"]))
    assert groundvec.sample(one, features=regions, words=["cat", "dog"])["image"].to_list() == ["1", "1"]


@pytest.mark.parametrize("name", ["c.jsonl", "c.json", "coco.json", "c.csv", "c.parquet", "c.txt", "frame"])
def test_long_rows_come_in_small_chunks(name, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SIZE", 100_000)
    monkeypatch.setattr(text_files, "_BLOCK", 20_000)
    frame = pl.DataFrame({"caption": [f'Row {n}, "é" ' + "a dog " * 2000 + "runs." for n in range(100)], "image_id": 1})
    write = {"c.jsonl": frame.write_ndjson, "c.json": frame.write_json, "c.csv": frame.write_csv}
    write.get(name, frame.write_parquet)(name)
    write_lines(Path("c.txt"), frame["caption"])
    Path("coco.json").write_text(json.dumps({"images": [], "annotations": frame.to_dicts()}))
    read = list(Corpus(frame if name == "frame" else name).chunks())
    assert pl.concat(read)["text"].to_list() == frame["caption"].to_list()
    assert max(map(len, read)) < 10


def test_a_quoted_field_may_be_as_long_as_a_line():
    pl.DataFrame({"image": 1, "text": [text := "a dog, " * 50_000 + "a cat"]}).write_csv("c.csv")
    assert texts("c.csv") == [text]


def test_real_prose_is_running_text():
    assert len(texts(gensim_data("lee_background.cor"))) > 2000


@needs_shared
def test_real_captions_stay_a_row_a_line():
    assert rows(DATA / "corpus/captions.txt.gz").height == 187_319
    assert rows(DATA / "wiki/wikitext-2/valid.txt").height > 8000
