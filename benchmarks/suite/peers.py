"""The same job without groundvec. As a script: peers.py PEER MODEL CORPUS WORDS OUTPUT DEVICE"""

import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import transformers


def occurrences(sentences, words):
    """(sentence's number, [(word's number, start, stop)]) for each sentence that holds a target."""
    numbers, pattern = (
        {word: number for number, word in enumerate(words)},
        re.compile(r"[^\W_]+(?![^\W_])(?!(?<=n)'t\b)"),
    )
    spans = (
        [(numbers[m[0]], *m.span()) for m in pattern.finditer(text.lower()) if m[0] in numbers] for text in sentences
    )
    return [(number, found) for number, found in enumerate(spans) if found]


def load(name, dtype=torch.float32, device="cpu"):
    config = transformers.AutoConfig.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, dtype=dtype)
    model = (model.get_encoder() if config.is_encoder_decoder else model).to(device).eval()
    model.pooler = None if config.model_type != "lxmert" else model.pooler
    return model, transformers.AutoTokenizer.from_pretrained(name)


def text_states(model):
    return lambda ids, _: model(input_ids=ids, output_hidden_states=True).hidden_states


@torch.inference_mode()
def pooled(states_of, tokenizer, sentences, words, device, batch_tokens, prefix=()):
    """Exact-length batches, pooled on the device. `states_of(ids, sentence numbers)` gives a state for each layer."""
    found = occurrences(sentences, words)
    encoded = tokenizer([sentences[number] for number, _ in found], return_offsets_mapping=True)
    by_length = defaultdict(list)
    for (number, spans), ids, offsets in zip(found, encoded["input_ids"], encoded["offset_mapping"], strict=True):
        by_length[len(ids) + len(prefix)].append((number, [*prefix, *ids], spans, offsets))
    totals, counts = None, np.zeros(len(words))
    for length, rows in by_length.items():
        size = max(batch_tokens // length, 1)
        for batch in (rows[start : start + size] for start in range(0, len(rows), size)):
            places, owners, weights = [], [], []
            for row, (_, _, spans, offsets) in enumerate(batch):
                for word, start, stop in spans:
                    pieces = [
                        row * length + len(prefix) + p for p, (a, b) in enumerate(offsets) if a < stop and b > start
                    ]
                    places += pieces
                    owners += [word] * len(pieces)
                    weights += [1 / len(pieces)] * len(pieces)
                    counts[word] += 1
            places, owners, weights = (torch.tensor(values, device=device) for values in (places, owners, weights))
            states = states_of(torch.tensor([row[1] for row in batch], device=device), [row[0] for row in batch])
            if totals is None:
                totals = torch.zeros(len(states), len(words), states[0].shape[-1], device=device)
            for total, state in zip(totals, states, strict=True):
                total.index_add_(0, owners, state.flatten(0, 1)[places].float() * weights[:, None])
    return totals.cpu().numpy() / np.where(counts, counts, np.nan)[:, None]


def the_papers_way(states_of, layers, *arguments):
    """A sample at a time, and a pass for each layer."""
    return np.concatenate(
        [pooled(lambda *inputs, n=layer: [states_of(*inputs)[n]], *arguments, 1) for layer in range(layers)]
    )


def minicons_rows(model, items):
    """(occurrence, layer, dim) for (sentence, (start, stop)) items, in batches of 32."""
    batches = (
        model.extract_representation(items[start : start + 32], layer="all") for start in range(0, len(items), 32)
    )
    return np.concatenate([torch.stack(batch, dim=1).cpu().numpy() for batch in batches])


def with_minicons(name, sentences, words, device):
    from minicons import cwe

    found = [
        (word, (sentences[number], (start, stop)))
        for number, spans in occurrences(sentences, words)
        for word, start, stop in spans
    ]
    owners, rows = [word for word, _ in found], minicons_rows(cwe.CWE(name, device), [item for _, item in found])
    totals, counts = np.zeros((len(words), *rows.shape[1:]), np.float32), np.bincount(owners, minlength=len(words))
    np.add.at(totals, owners, rows)
    return totals.transpose(1, 0, 2) / np.where(counts, counts, np.nan)[:, None]


def main(peer, name, corpus, word_list, output, device):
    sentences, words = (Path(path).read_text(encoding="utf-8").splitlines() for path in (corpus, word_list))
    if peer == "minicons":
        return np.save(output, with_minicons(name, sentences, words, device))
    dtype = torch.float32 if peer == "fp32" else torch.float16 if device == "cuda" else torch.bfloat16
    model, tokenizer = load(name, dtype, device)
    model = torch.compile(model, dynamic=True) if peer == "compiled" else model
    np.save(
        output, pooled(text_states(model), tokenizer, sentences, words, device, 32_768 if device == "cuda" else 4096)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
