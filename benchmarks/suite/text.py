"""Text models beside minicons, the paper's way and tuned PyTorch."""

import re
from functools import partial

import numpy as np
import torch

import groundvec
from groundvec.benchmarks.suite import inputs, peers
from groundvec.benchmarks.suite.bench import cosines, stacked

TRACED = (
    "distilbert/distilbert-base-uncased",
    "sentence-transformers/all-mpnet-base-v2",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
)


class Contest:
    """Whole processes on one corpus."""

    def __init__(self, bench, count):
        self.bench, self.name = bench, inputs.bert(bench)
        self.sentences = inputs.captions(bench, count)
        self.corpus, self.words = (
            inputs.write_lines(bench.folder / "captions.txt", self.sentences),
            inputs.word_file(bench),
        )
        self.exported = groundvec.export_model(self.name)

    def ours(self, precision):
        bench, store = self.bench, self.bench.folder / "vectors.zarr"
        # Calibrating and compiling happen once per machine, like downloading.
        groundvec.extract(
            self.exported, self.sentences[:50], words=self.words, precision=precision, device=bench.device
        )
        arguments = (
            self.exported,
            self.corpus,
            "--words",
            self.words,
            "--precision",
            precision,
            "--device",
            bench.device,
        )
        name = f"groundvec {precision}, {len(self.sentences):,} captions"
        seconds, _ = bench.command(name, "extract", *arguments, "--profile", "--overwrite", "-o", store)
        vectors = groundvec.load_vectors(store)
        self.summary, self.occurrences = vectors.attrs["summary"], vectors.counts.sum()
        self.profile = {
            stage: float(value) for stage, value in re.findall(r"^  (\S.*?) +([\d.]+)$", bench.errors, re.M)
        }
        bench.figure(f"groundvec {precision}: rate of the batches", self.summary["tokens_per_second"], "tokens/s")
        return seconds, stacked(vectors)

    def peer(self, peer, title, repeats=None):
        output = self.bench.folder / "peer.npy"
        seconds, _ = self.bench.process(
            title, peers.__file__, peer, self.name, self.corpus, self.words, output, self.bench.device, repeats=repeats
        )
        return seconds, np.load(output)

    def best_pytorch(self, exact):
        """The seconds of the fastest form. Compiled code is cached on disk, so its median is a warm run."""
        forms = {"half": "PyTorch, 16 bits"} | self.bench.pick({}, {}, {"compiled": "PyTorch, 16 bits, torch.compile"})
        times = []
        for peer, title in forms.items():
            seconds, vectors = self.peer(peer, title)
            self.bench.same_vectors(title, exact, vectors, at_least=0.9)
            times.append(seconds)
        return min(times)


def bert_flops(config, tokens, pooled_rows):
    """The products that are really done: in the last block, all but attention runs on the pooled rows alone."""
    attention, rest = (
        6 * config.hidden_size**2,
        2 * config.hidden_size * (config.hidden_size + 2 * config.intermediate_size),
    )
    return tokens * (config.num_hidden_layers * (attention + rest) - rest) + pooled_rows * rest


def against_peers(bench):
    contest = Contest(bench, bench.pick(40, 150, 2000))
    seconds, exact = contest.ours("fp32")
    model, tokenizer = peers.load(contest.name, device=bench.device)
    if bench.device == "cpu":
        flops = bert_flops(model.config, contest.summary["tokens"], contest.occurrences)
        again = partial(groundvec.extract, contest.exported, contest.corpus, words=contest.words, device="cpu")
        bench.share_of_peak(flops, lambda: again().attrs["summary"]["seconds"])
    bench.figure("seconds to the first batch", contest.profile["start-up"], "s", at_most=1.5)
    batched, vectors = contest.peer("fp32", "PyTorch fp32, exact-length batches")
    bench.same_vectors("PyTorch fp32", exact, vectors)
    bench.figure("speed against PyTorch fp32", batched / seconds, "×", at_least=1)
    slow, vectors = contest.peer("minicons", "minicons, batches of 32", repeats=1)
    # It finds a word by its token ids, so it takes the wrong one where a sentence has them twice.
    agreement = cosines(exact, vectors).min(axis=0)
    bench.figure(
        "minicons: share of words with the same vector",
        np.mean(agreement[~np.isnan(agreement)] > 0.9999),
        at_least=0.7,
        check=True,
    )
    bench.figure("speed against minicons", slow / seconds, "×", at_least=5)
    few, words = contest.sentences[: bench.pick(3, 8, 40)], inputs.words(bench)
    arguments = peers.text_states(model), len(exact), tokenizer, few, words, bench.device
    slow, vectors = bench.time(
        f"the paper's way, {len(few)} captions, model loaded", lambda: peers.the_papers_way(*arguments), 1
    )
    bench.same_vectors(
        "the paper's way", stacked(groundvec.extract(contest.exported, few, words=words, precision="fp32")), vectors
    )
    bench.figure("speed against the paper's way", slow / len(few) / (seconds / len(contest.sentences)), "×")
    if bench.size == "quick":
        int8(bench, contest, exact)


def int8(bench, contest=None, exact=None):
    """The fastest setting of the device: int8 on a CPU, fp16 on a GPU."""
    on_gpu = bench.device == "cuda"
    contest = contest or Contest(bench, bench.pick(40, 150, 113_708 if on_gpu else 5000))
    exact = contest.ours("fp32")[1] if exact is None else exact
    seconds, vectors = contest.ours("fp16" if on_gpu else "int8")
    bench.same_vectors("against fp32", exact, vectors, at_least=0.999 if on_gpu else 0.9)
    if on_gpu:
        bench.figure("BERT", contest.summary["tokens_per_second"], "tokens/s", at_least=2e6)
        bench.figure("BERT on a sample of the paper's size", seconds, "s", at_most=6)
    bench.figure("speed against the best PyTorch", contest.best_pytorch(exact) / seconds, "×", at_least=2)


def embed(bench):
    from minicons import cwe

    name, words = inputs.bert(bench), inputs.words(bench)
    sentences = inputs.captions(bench, bench.pick(60, 300, 2000))
    found = [(sentences[number], spans[0]) for number, spans in peers.occurrences(sentences, words)][
        : bench.pick(20, 100, 1000)
    ]
    model, peer = groundvec.load_model(name, device=bench.device), cwe.CWE(name, bench.device)
    for items, repeats, target in (found, None, 2), (found[:1], 21, 1):
        texts, targets = [text for text, _ in items], [words[span[0]] for _, span in items]
        spans = [(text, span[1:]) for text, span in items]
        seconds, ours = bench.time(
            f"embed, {len(items)} sentences",
            lambda t=texts, w=targets: groundvec.embed(model, t, targets=w),
            repeats,
            True,
        )
        slow, theirs = bench.time(
            f"minicons, {len(items)} sentences", lambda s=spans: peers.minicons_rows(peer, s), repeats
        )
        first = ours.vectors[ours.occurrences["sentence"].is_first_distinct().to_numpy()]
        bench.figure("median cosine with minicons", np.median(cosines(first, theirs)), at_least=0.999, check=True)
        bench.figure("speed against minicons", slow / seconds, "×", at_least=target)


def traced(bench):
    sentences, words = inputs.captions(bench, bench.pick(20, 200, 1000)), inputs.words(bench)
    for name in [inputs.untrained(bench, "distilbert")] if bench.random_weights else TRACED:
        ours, (model, tokenizer) = (
            groundvec.load_model(name, device=bench.device, precision="fp32"),
            peers.load(name, torch.float32, bench.device),
        )
        label = name.rpartition("/")[2]
        seconds, vectors = bench.time(
            f"{label}, model loaded", lambda m=ours: groundvec.extract(m, sentences, words=words), warm_up=True
        )
        arguments = peers.text_states(model), tokenizer, sentences, words, bench.device, 4096
        slow, theirs = bench.time(f"{label} in PyTorch, exact-length batches", lambda a=arguments: peers.pooled(*a))
        # The peer also pools a lone space marker, which changes a few words.
        bench.figure(
            f"{label}: median cosine", np.nanmedian(cosines(stacked(vectors), theirs)), at_least=0.9999, check=True
        )
        bench.figure(f"{label}: speed against PyTorch", slow / seconds, "×", at_least=1)
