"""The paper's other five models, with random weights, and LXMERT beside transformers."""

import json

import numpy as np
import torch

import groundvec
from groundvec.benchmarks.suite import inputs, peers
from groundvec.benchmarks.suite.bench import stacked
from groundvec.export.families import BERT_BASE, CTRL_CONFIGS


def untrained_folder(bench, name, tiny=False):
    folder, config = inputs.vocabulary_folder(bench, f"{bench.section}-{name}"), CTRL_CONFIGS.get(name, BERT_BASE)
    if tiny or bench.size == "tiny":
        config = (
            config
            | inputs.TINY
            | {f"v_{key}": value for key, value in inputs.TINY.items()}
            | ({"v_feature_size": 64} if tiny else {})
        )
    (folder / "config.json").write_text(json.dumps(config))
    return groundvec.export_model(name, checkpoint=folder, random_weights=True)


def against_peers(bench):
    images = bench.pick(3, 6, 2000 if bench.device == "cuda" else 100)
    sentences, words = inputs.captions(bench, 5 * images), inputs.words(bench)
    store = inputs.region_store(bench.folder / "regions.zarr", images)
    corpus = inputs.caption_table(bench.folder / "captions.parquet", sentences, images)

    def ours(title, folder, precision="auto", table=corpus):
        model = groundvec.load_model(folder, device=bench.device, precision=precision)
        groundvec.embed(model, [" ".join(words[:400])], words[0], images=[0], features=store)  # loads the sessions
        seconds, vectors = bench.time(
            f"{title}, {len(sentences)} captions, model loaded",
            lambda: groundvec.extract(model, table, words=words, features=store),
        )
        return seconds, stacked(vectors)

    name = inputs.untrained(bench, "lxmert")
    seconds, vectors = ours("LXMERT", name)
    dtype = torch.float16 if bench.device == "cuda" else torch.float32
    model, tokenizer = peers.load(name, dtype, bench.device)
    every = [inputs.regions(number % 1000) for number in range(images)]
    features, boxes = (
        torch.tensor(np.stack(part), dtype=dtype, device=bench.device) for part in zip(*every, strict=True)
    )

    def states_of(ids, rows):
        own = torch.tensor(rows) // 5
        states = model(ids, features[own], boxes[own], output_hidden_states=True).language_hidden_states
        return states[model.config.l_layers :]

    tokens = 32_768 if bench.device == "cuda" else 512
    slow, theirs = bench.time(
        "LxmertModel, exact-length batches",
        lambda: peers.pooled(states_of, tokenizer, sentences, words, bench.device, tokens),
    )
    bench.same_vectors("LxmertModel", vectors, theirs, 0.999)
    bench.figure("speed against LxmertModel", slow / seconds, "×", at_least=2 if bench.device == "cuda" else 1.35)
    few = sentences[: bench.pick(2, 3, 25)]
    arguments = states_of, len(vectors), tokenizer, few, words, bench.device
    slow, theirs = bench.time(f"the paper's way, {len(few)} captions", lambda: peers.the_papers_way(*arguments), 1)
    bench.same_vectors(
        "the paper's way", peers.pooled(states_of, tokenizer, few, words, bench.device, tokens), theirs, 0.999
    )
    bench.figure("speed against the paper's way", slow / len(few) / (seconds / len(sentences)), "×", at_least=8)
    for family in *CTRL_CONFIGS, "vokenization":
        _, exact = ours(f"{family} fp32", folder := untrained_folder(bench, family), "fp32")
        if bench.size != "quick":
            fast = "fp16" if bench.device == "cuda" else "int8"
            bench.same_vectors(
                f"{family} {fast}", exact, ours(f"{family} {fast}", folder, fast)[1], 0.999 if fast == "fp16" else 0.99
            )


def paper_size(bench):
    """LXMERT as a whole process. On a CPU the paper's size takes half an hour, so it gets a hundredth."""
    scale = bench.pick(1e-4, 1e-3, 1 if bench.device == "cuda" else 1e-2)
    rows, images = int(113_708 * scale), int(80_295 * scale)
    store = inputs.region_store(bench.folder / "many.zarr", images)
    corpus = inputs.caption_table(bench.folder / "many.parquet", inputs.captions(bench, rows), images)
    output, on_gpu = bench.folder / "lxmert.zarr", bench.device == "cuda"
    arguments = (
        untrained_folder(bench, "lxmert"),
        corpus,
        "--features",
        store,
        "--words",
        inputs.word_file(bench),
        "--device",
        bench.device,
    )
    seconds, peak = bench.command(
        f"LXMERT, {rows:,} rows of {images:,} images", "extract", *arguments, "--overwrite", "-o", output
    )
    bench.figure("as a whole process", seconds, "s", at_most=30 if on_gpu else None)
    rate = rows / groundvec.load_vectors(output).attrs["summary"]["seconds"]
    bench.figure("rate of the batches", rate, "samples/s", at_least=20_000 if on_gpu else None)
    bench.figure("peak memory", peak, "GB")
