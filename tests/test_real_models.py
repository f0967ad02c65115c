"""Released text models from the Hugging Face Hub. The first run downloads about 5 GB."""

import gzip
import json
import re
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

import groundvec
from groundvec.export.tokenizer import export_tokenizer, load_tokenizer

from support import (
    DATA,
    WORDS,
    assert_equals_transformers,
    assert_pools_to,
    make_tokenizer,
    needs_shared,
    pytorch_occurrences,
    sentences,
    stacked,
)

pytestmark = [pytest.mark.slow, needs_shared, pytest.mark.xdist_group("real models")]
BERT, ROBERTA, XLMR = "google-bert/bert-base-uncased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"
GPT2, MBERT = "distilbert/distilgpt2", "google-bert/bert-base-multilingual-cased"
PIECES = {  # a word in a sentence, and the pieces of each occurrence
    BERT: [
        ("cat", "The cat left the catnip.", [[2]]),
        ("bat", "A bat chased a bat.", [[2], [5]]),
        ("Owl", "Owl, owl, OWL.", [[1], [3], [5]]),
    ],
    ROBERTA: [
        ("猫", "我的猫很小", [[4, 5, 6]]),
        ("ice cream", "We ate ice  cream.", [[3, 5]]),
        ("tiger", "tiger sees tiger", [[1, 2], [4]]),
    ],
    XLMR: [("猫", "我的猫很小", [[3]]), ("absence", "An absence fell.", [[3]])],
    MBERT: [("猫", "我的猫很小", [[3]])],
    GPT2: [("dog", "dog sees dog", [[1], [3]]), ("tiger", "tiger sees tiger", [[1, 2], [4]])],
    "distilbert/distilbert-base-uncased": [],
    "sentence-transformers/all-mpnet-base-v2": [],
    "google-t5/t5-small": [],
}


@pytest.mark.parametrize("name", PIECES)
def test_released_model(name):
    texts = sentences(12)
    expected = pytorch_occurrences(name, texts, WORDS, start_token=name == GPT2)
    model = groundvec.load_model(folder := groundvec.export_model(name, "exported"))
    deviation = np.concatenate([pieces for found in expected.values() for pieces in found], axis=1).std(axis=(1, 2))
    assert_pools_to(
        groundvec.extract(model, texts, words=WORDS), expected, 1e-4 if name in (BERT, ROBERTA) else 1e-3 * deviation
    )
    tokenizer, reference = (
        transformers.AutoTokenizer.from_pretrained(name),
        transformers.AutoModel.from_pretrained(name),
    )
    for word, text, occurrences in PIECES[name]:
        ids = [tokenizer.bos_token_id] * (name == GPT2) + tokenizer(text)["input_ids"]
        states = torch.cat(reference(torch.tensor([ids]), output_hidden_states=True).hidden_states).detach().numpy()
        pooled = [states[:, pieces].mean(axis=1) for pieces in occurrences]
        np.testing.assert_allclose(groundvec.embed(model, text, word).vectors, pooled, atol=1e-3, rtol=1e-4)
    assert groundvec.extract(model, ["the " * 600 + "otter"], words=["otter"]).counts.tolist() == [1]
    assert model.manifest.framing.max_length == (1024 if name == GPT2 else 512)
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    "name",
    ["HuggingFaceTB/SmolLM2-135M-Instruct", "answerdotai/ModernBERT-base", GPT2, "google/siglip-base-patch16-224"],
)
def test_released_stack(name):
    """SigLIP takes 64 pieces. The others get texts past ModernBERT's window of 128 too."""
    with gzip.open(DATA / "corpus/captions.txt.gz", "rt", encoding="utf-8") as file:
        texts = list(islice((line.strip() for line in file if " dog " in line), 40))
    model = groundvec.load_model(folder := groundvec.export_model(name, "exported"))
    assert model.manifest.stack and len(model.manifest.origin.revision) == 40
    long = [] if "siglip" in name else [" ".join(texts[:20]), " ".join(texts)]
    assert_equals_transformers(model, name, texts[:12] + long)
    shutil.rmtree(folder)


def test_modernbert_in_int8_puts_its_huge_states_where_fp32_does():
    """They fall on function words. A sentence that puts one elsewhere changes that word's length many times over."""
    with gzip.open(DATA / "corpus/captions.txt.gz", "rt", encoding="utf-8") as file:
        texts = [line.strip() for line in islice(file, 0, 100_000, 500)]
    words = ["a", "the", "of", "in", "on", "with", "and", "man"]
    exact, rough = (
        stacked(groundvec.extract("answerdotai/ModernBERT-base", texts, words=words, precision=precision))
        for precision in ("fp32", "int8")
    )
    errors = np.linalg.norm(rough - exact, axis=2) / np.linalg.norm(exact, axis=2)
    assert 1e-3 < errors.max() < 0.03


def test_siglips_tokenizer_as_save_pretrained_leaves_it():
    (slow := transformers.AutoTokenizer.from_pretrained("google/siglip-base-patch16-224")).save_pretrained("saved")
    export_tokenizer(Path("saved"), {}, Path(), 32_000, 64)
    with gzip.open(DATA / "corpus/captions.txt.gz", "rt", encoding="utf-8") as file:
        texts = [line.strip() for line in islice(file, 0, None, 50)]
    assert not Path("saved/tokenizer.json").exists()
    assert [encoding.ids for encoding in load_tokenizer(Path()).encode_batch(texts)] == slow(texts)["input_ids"]


def test_a_large_checkpoint_exports_in_little_memory():
    config = transformers.LlamaConfig(hidden_size=2048, intermediate_size=8192, num_hidden_layers=22, vocab_size=32_000)
    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in transformers.LlamaModel(config).state_dict().items()}
    config.save_pretrained(folder := Path("large"))
    make_tokenizer("decoder").save_pretrained(folder)
    files = {name: f"model-{3 * number // len(shapes)}.safetensors" for number, name in enumerate(shapes)}
    for file in set(files.values()):
        save_file({n: torch.ones(shapes[n], dtype=torch.bfloat16) for n in files if files[n] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    code = "import groundvec; groundvec.export_model('large', 'out'); print(open('/proc/self/status').read())"
    peak = int(re.search(r"VmHWM:\s*(\d+)", subprocess.check_output([sys.executable, "-c", code], text=True))[1]) * 1024
    given, written = (sum(file.stat().st_size for file in path.iterdir()) for path in (folder, Path("out")))
    for path in folder, "out":
        shutil.rmtree(path)
    print(f"{given / 1e9:.2f} GB became {written / 1e9:.2f} GB, in {peak / 1e9:.2f} GB of memory")
    assert given > 3e9 and written < 1.01 * given and peak < 2e9


def test_bert_scores_on_the_papers_pairs():
    words = DATA / "paper/unique-words-filtered-2278.txt"
    sample = groundvec.sample(DATA / "corpus/captions.txt.gz", words=words, per_word=3, in_order=True)
    assert sample.height == 4838
    scores = groundvec.score(groundvec.extract("bert", sample, words=words), DATA / "paper/benchmarks_filtered")
    best = (
        scores.filter(subset="all")
        .sort("rho")
        .group_by("benchmark")
        .last()
        .rows_by_key("benchmark", named=True, unique=True)
    )
    expected = {
        "RG65": (0.8367, 1, 55),
        "WORDSIM353": (0.7144, 1, 249),
        "SIMLEX999": (0.5239, 0, 856),
        "MEN": (0.7458, 10, 2932),
        "SIMVERB3500": (0.3908, 3, 2399),
    }
    for name, (rho, layer, pairs) in expected.items():
        assert (best[name]["rho"], best[name]["layer"], best[name]["pairs"]) == (
            pytest.approx(rho, abs=1e-3),
            layer,
            pairs,
        )
