"""A decoder and ModernBERT, with the models loaded, beside PyTorch and minicons."""

from functools import partial

import numpy as np
import torch
import transformers

import groundvec
from groundvec.benchmarks.suite import inputs, peers
from groundvec.benchmarks.suite.bench import cosines, stacked

DECODER, ENCODER = "HuggingFaceTB/SmolLM2-135M-Instruct", "answerdotai/ModernBERT-base"


def _timed(bench, title, name, precision, sentences, shares=True):
    model, words = groundvec.load_model(name, device=bench.device, precision=precision), inputs.words(bench)
    model.planner.shares_prefixes &= shares
    groundvec.extract(model, sentences[:200], words=words)
    seconds, vectors = bench.time(title, lambda: groundvec.extract(model, sentences, words=words))
    return seconds, vectors, model


def _pytorch(bench, name, dtype, sentences):
    model, tokenizer = peers.load(name, dtype, bench.device)
    model.config.use_cache, tokens = False, 32_768 if bench.device == "cuda" else 2048
    prefix = [tokenizer.bos_token_id] if not tokenizer("")["input_ids"] else []
    run = partial(peers.pooled, peers.text_states(model), tokenizer, words=inputs.words(bench), device=bench.device)
    run(sentences[:200], batch_tokens=tokens, prefix=prefix)
    title = f"PyTorch {str(dtype).removeprefix('torch.')}, exact-length batches"
    return bench.time(title, lambda: run(sentences, batch_tokens=tokens, prefix=prefix))


def decoder(bench):
    on_gpu, name = bench.device == "cuda", inputs.untrained(bench, "llama") if bench.random_weights else DECODER
    sentences = inputs.captions(bench, bench.pick(30, 300, 113_708 if on_gpu else 5000))
    seconds, exact, _ = _timed(bench, f"groundvec fp32, {len(sentences):,} captions", name, "fp32", sentences)
    unshared, vectors, _ = _timed(bench, "the same, with every sentence run whole", name, "fp32", sentences, False)
    bench.same_vectors("run whole", exact := stacked(exact), stacked(vectors))
    bench.figure("speed from sharing", unshared / seconds, "×", at_least=1.35)
    slow, theirs = _pytorch(bench, name, torch.float32, sentences)
    bench.figure("PyTorch: median cosine", np.nanmedian(cosines(exact, theirs)), at_least=0.9999, check=True)
    bench.figure("speed against PyTorch fp32", slow / seconds, "×", at_least=1.6)
    fast = "fp16" if on_gpu else "int8"
    quick, rough, _ = _timed(bench, f"groundvec {fast}", name, fast, sentences)
    bench.figure(f"{fast}: median cosine", np.nanmedian(cosines(exact, stacked(rough))), at_least=0.99, check=True)
    half, _ = _pytorch(bench, name, torch.float16 if on_gpu else torch.bfloat16, sentences)
    bench.figure(f"{fast} against the fastest PyTorch", min(slow, half) / quick, "×", at_least=3)

    from minicons import cwe

    peer, few = cwe.CWE(name, bench.device), sentences[:: bench.pick(10, 10, 25)]
    peer.model.float()
    items = [(few[number], span[1:]) for number, spans in peers.occurrences(few, inputs.words(bench)) for span in spans]
    items = [(text, span) for text, span in items if text[: span[0]].endswith(" ")]  # it cannot find the others
    slow, _ = bench.time(f"minicons, {len(few)} of the captions", lambda: peers.minicons_rows(peer, items), 1)
    bench.figure("speed against minicons", slow / len(few) / (seconds / len(sentences)), "×", at_least=7)


def modernbert(bench):
    name = inputs.untrained(bench, "modernbert") if bench.random_weights else ENCODER
    sentences, config = inputs.captions(bench, bench.pick(30, 200, 2000)), transformers.AutoConfig.from_pretrained(name)
    seconds, vectors, model = _timed(bench, f"groundvec fp32, {len(sentences):,} captions", name, "fp32", sentences)
    slow, theirs = _pytorch(bench, name, torch.float32, sentences)
    bench.figure("PyTorch: median cosine", np.nanmedian(cosines(stacked(vectors), theirs)), at_least=0.9999, check=True)
    bench.figure("speed against PyTorch fp32", slow / seconds, "×")
    if bench.device == "cpu":
        # In the last block, all but the queries, keys and values runs on the pooled rows alone.
        width, tokens = config.hidden_size, vectors.record.summary.tokens
        rest = 2 * width * (width + 3 * config.intermediate_size)
        flops = tokens * (config.num_hidden_layers * (6 * width**2 + rest) - rest) + vectors.counts.sum() * rest
        again = partial(groundvec.extract, model, sentences, words=inputs.words(bench))
        bench.share_of_peak(flops, lambda: again().record.summary.seconds)
