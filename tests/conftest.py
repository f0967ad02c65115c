import itertools
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import polars as pl
import pytest
from hypothesis import settings

import groundvec
from groundvec.toolkit.inputs import datasets

from support import FEATURE_WIDTH, SIZES, WORDS, make_model, make_volta, sentences, write_lines, write_tsv

# Tests run on the CPU, here and in the processes that they start. Those about the GPU show it to their own.
os.environ.setdefault("GROUNDVEC_TEST_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
os.environ["CUDA_VISIBLE_DEVICES"] = ""
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """A cache of its own, with stand-ins for the default downloads, so that no test asks the network for them."""
    os.environ["GROUNDVEC_HOME"] = str(folder := tmp_path_factory.mktemp("home"))
    (folder / "downloads").mkdir()
    for download in datasets.DOWNLOADS.values():
        write_lines(download.path, ["dog;cat;9", "dog;river;2", "boat;river;7", "tree;bird;5"])
    write_lines(
        datasets.NORMS.path, ["Word\tConc.M", *(f"{word}\t{4.5 if n % 4 else 3}" for n, word in enumerate(WORDS))]
    )
    return folder


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    return tmp_path_factory.mktemp("inputs")


@pytest.fixture(scope="session")
def bert_checkpoint(inputs):
    return make_model(inputs / "tiny-bert", "bert", **SIZES, max_position_embeddings=128)


@pytest.fixture(scope="session")
def bert(bert_checkpoint, inputs):
    return groundvec.export_model(bert_checkpoint, inputs / "bert-onnx")


@pytest.fixture(scope="session")
def lxmert_checkpoint(inputs):
    sizes = {"l_layers": 3, "r_layers": 2, "x_layers": 2, "visual_feat_dim": FEATURE_WIDTH}
    return make_model(
        inputs / "tiny-lxmert", "lxmert", **sizes, hidden_size=32, num_attention_heads=2, intermediate_size=48
    )


@pytest.fixture(scope="session")
def lxmert(lxmert_checkpoint, inputs):
    return groundvec.export_model(lxmert_checkpoint, inputs / "lxmert-onnx")


@pytest.fixture(scope="session")
def uniter(inputs):
    return groundvec.export_model(
        "uniter", inputs / "uniter-onnx", checkpoint=make_volta(inputs / "u", "uniter"), random_weights=True
    )


@pytest.fixture(scope="session")
def detector(inputs):
    """The full network with random weights, on small images and few proposals."""
    (folder := inputs / "detector").mkdir()
    (folder / "config.yaml").write_text(
        "input: {min_size_test: 64}\nrpn: {post_nms_topk_test: 3}\nroi_box_head: {pooler_resolution: 4}"
    )
    return groundvec.export_model("detector", checkpoint=folder, random_weights=True)


@pytest.fixture(scope="session")
def corpus(inputs):
    return write_lines(inputs / "corpus.txt", sentences(120))


@pytest.fixture(scope="session")
def words(inputs):
    return write_lines(inputs / "words.txt", WORDS)


@pytest.fixture(scope="session")
def captions(inputs):
    pl.DataFrame({"caption": sentences(60), "image_id": [n * 7 % 12 + 1 for n in range(60)]}).write_csv(
        inputs / "captions.csv"
    )
    return inputs / "captions.csv"


@pytest.fixture(scope="session")
def regions(inputs):
    return groundvec.features(write_tsv(inputs / "features.tsv", range(1, 13)), inputs / "regions.zarr")


@pytest.fixture(scope="session")
def pairs(inputs):
    random = np.random.default_rng(0)
    return write_lines(
        inputs / "pairs.tsv", [f"{a}\t{b}\t{random.integers(10)}" for a, b in itertools.combinations(WORDS, 2)]
    )


@pytest.fixture(scope="session")
def store(bert, corpus, inputs):
    groundvec.extract(bert, corpus, inputs / "tiny.zarr", words=WORDS)
    return inputs / "tiny.zarr"


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def copyfile(self, source, output):
        output.write(source.read(100) if "broken" in self.path else source.read())


@pytest.fixture
def server(tmp_path):
    """Serves a folder on loopback. A file with `broken` in its name breaks off."""
    (folder := tmp_path / "served").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{http.server_port}/"
        http.shutdown()
