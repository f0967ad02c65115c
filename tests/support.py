"""Tiny models and inputs, and a plain PyTorch loop that shares no code with the product."""

import base64
import copy
import functools
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
DATA = SHARED / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference data is not beside the checkout")
COMMAND = [sys.executable, str(ROOT / "cli.py")]

WORDS = [
    "dog",
    "cat",
    "bird",
    "horse",
    "river",
    "ice cream",
    "ice",
    "skateboard",
    "umbrella",
    "tree",
    "boat",
    "volcano",
]
FILLERS = ["a", "the", "near", "sees", "with", "two", "small", "dogs", "catnip", "runs", "under", "and"]
SIZES = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48, "num_hidden_layers": 2}
FEATURE_WIDTH = 12


def sentences(count, seed=0, longest=10):
    """Some repeat, and `volcano` never occurs."""
    random, pool = np.random.default_rng(seed), WORDS[:-1] + FILLERS
    made = [" ".join(random.choice(pool, random.integers(2, longest))).capitalize() + "." for _ in range(count)]
    return [made[number // 2] if number % 7 == 6 else text for number, text in enumerate(made)]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def cli(*arguments, status=0, **options):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def stacked(vectors):
    return np.stack([vectors.layer(layer) for layer in vectors.layers])


def assert_same(a, b, tolerance=1e-5):
    assert (a.words, a.layers, a.counts.tolist()) == (b.words, b.layers, b.counts.tolist())
    np.testing.assert_allclose(stacked(a), stacked(b), atol=tolerance, rtol=0)


def make_tokenizer(kind):
    """A vocabulary so small that most words take several pieces."""
    import tokenizers as t
    import transformers

    text = [*sentences(200), "abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVWXYZ '-,"]
    if kind == "wordpiece":
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "dog", "cat", "ice", "the", "skate", "##board", "##s"]
        pieces += [prefix + letter for prefix in ("", "##") for letter in "abcdefghijklmnopqrstuvwxyz.,'-[]"]
        return transformers.BertTokenizer(vocab={piece: n for n, piece in enumerate(dict.fromkeys(pieces))})
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    end = 4 if kind == "clip" else 2  # transformers takes a CLIP whose end token is 2 for an old one
    if kind == "unigram":
        tokenizer = t.Tokenizer(t.models.Unigram())
        tokenizer.pre_tokenizer, tokenizer.decoder = t.pre_tokenizers.Metaspace(), t.decoders.Metaspace()
        trainer = t.trainers.UnigramTrainer(
            vocab_size=75, special_tokens=special, unk_token="<unk>", show_progress=False
        )
    else:
        tokenizer = t.Tokenizer(t.models.BPE())
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            t.pre_tokenizers.ByteLevel(add_prefix_space=False),
            t.decoders.ByteLevel(),
        )
        alphabet = t.pre_tokenizers.ByteLevel.alphabet()
        trainer = t.trainers.BpeTrainer(
            vocab_size=300, special_tokens=special, initial_alphabet=alphabet, show_progress=False
        )
    tokenizer.train_from_iterator(text, trainer)
    if kind != "decoder":
        tokenizer.post_processor = t.processors.TemplateProcessing(
            single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", end)]
        )
    names = dict(zip(("bos_token", "pad_token", "eos_token", "unk_token", "mask_token"), special, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **names)


def make_model(folder, model_type, tokenizer_kind="wordpiece", **sizes):
    """A Hugging Face folder. Every parameter is random, since zero biases would hide a missing term."""
    import torch
    import transformers

    tokenizer = make_tokenizer(tokenizer_kind)
    config = transformers.AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **sizes)
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def make_volta(folder, name, **changes):
    """A configuration and vocabulary for one of the paper's models, to export with random weights."""
    from groundvec.export.families import CTRL_CONFIGS

    sizes = {prefix + key: value for prefix in ("", "v_") for key, value in SIZES.items()}
    make_tokenizer("wordpiece").save_pretrained(folder)
    config = CTRL_CONFIGS[name] | sizes | {"vocab_size": 100, "v_feature_size": FEATURE_WIDTH} | changes
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def pytorch_occurrences(name, texts, words, start_token=False, states_of=None):
    """{word: [(layer, piece, dim) for each occurrence]}, one sentence at a time."""
    import torch
    import transformers

    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(name),
        transformers.AutoModel.from_pretrained(name).eval(),
    )
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    found = {word: [] for word in words}
    for number, text in enumerate(texts):
        encoded = tokenizer(text, return_offsets_mapping=True)
        ids, offsets = encoded["input_ids"], encoded["offset_mapping"]
        if start_token:
            ids, offsets = [tokenizer.bos_token_id, *ids], [(0, 0), *offsets]
        with torch.no_grad():
            batch = torch.tensor([ids])
            states = (
                states_of(model, batch, number) if states_of else model(batch, output_hidden_states=True).hidden_states
            )
        states = torch.cat(list(states)).numpy()
        for word in words:
            for match in re.finditer(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])".replace(r"\ ", r"\s+"), text.lower()):
                pieces = [
                    place
                    for place, (start, stop) in enumerate(offsets)
                    if start < match.end()
                    and stop > match.start()
                    and tokenizer.convert_ids_to_tokens(ids[place]).strip("▁Ġ")
                ]
                found[word].append(states[:, pieces])
    return found


def assert_pools_to(vectors, occurrences, tolerance=1e-4, layers=None):
    for word, found in occurrences.items():
        assert vectors.counts[vectors.words.index(word)] == len(found), word
        if found:
            ours = np.stack([vectors[word, layer] for layer in layers or vectors.layers])
            error = np.abs(ours - np.mean([pieces.mean(axis=1) for pieces in found], axis=0)).max(axis=1)
            assert (error <= tolerance).all(), (word, error)


def image_regions(image, count=None, width=FEATURE_WIDTH):
    """Features that float16 holds exactly, and boxes in the pixels of a 640 × 480 image."""
    random, count = np.random.default_rng(image), count or (2, 13, 36)[image % 3]
    corners = np.sort(random.integers(0, 480, (count, 2, 2)), axis=1).reshape(count, 4)
    return random.normal(size=(count, width)).astype(np.float16).astype(np.float32), corners.astype(np.float32)


def tsv_line(key, features, boxes, columns=10):
    count, features, boxes = (
        len(boxes),
        *(base64.b64encode(np.asarray(a, "<f4").tobytes()).decode() for a in (features, boxes)),
    )
    if columns == 6:
        return f"{key}\t640\t480\t{count}\t{boxes}\t{features}"
    return f"{key}\t480\t640\tAA==\tAA==\tAA==\tAA==\t{count}\t{boxes}\t{features}" + "\tAA==" * (columns - 10)


def write_tsv(path, images, prefix=""):
    return write_lines(path, [tsv_line(f"{prefix}{image}", *image_regions(image)) for image in images])


_DECODER = SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
_SLIDING = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64, "rope_theta": 500.0}
_LLAMA3 = _YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_TOKENS = {"bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 1}
_MODERNBERT = SIZES | {"local_attention": 6, "cls_token_id": 0, "sep_token_id": 2}
STACKS = {  # a model type, a kind of tokenizer, and settings
    "llama": ("llama", "decoder", _DECODER),
    "llama 3": ("llama", "decoder", _DECODER | {"rope_parameters": _LLAMA3, "head_dim": 16}),
    "llama with biases": ("llama", "decoder", _DECODER | {"attention_bias": True, "mlp_bias": True}),
    "mistral": ("mistral", "decoder", _DECODER | {"sliding_window": 5}),
    "qwen2": ("qwen2", "decoder", _DECODER | _SLIDING | {"rope_parameters": _YARN}),
    "qwen3": ("qwen3", "decoder", _DECODER | {"head_dim": 16}),
    "gpt2": ("gpt2", "decoder", {"n_embd": 32, "n_head": 2, "n_layer": 2, "scale_attn_by_inverse_layer_idx": True}),
    "gpt-neox": ("gpt_neox", "decoder", SIZES),
    "gpt-neox in turn": ("gpt_neox", "decoder", SIZES | {"use_parallel_residual": False, "attention_bias": False}),
    "modernbert": ("modernbert", "bpe", _MODERNBERT),
    "modernbert with biases": (
        "modernbert",
        "bpe",
        _MODERNBERT | dict.fromkeys(("norm_bias", "mlp_bias", "attention_bias"), True),
    ),
    "clip": ("clip", "clip", SIZES),
    "siglip": ("siglip", "bpe", SIZES),
}


def make_stack(folder, name, dtype="float32", **changes):
    """One of `STACKS`, with its task head or its image tower, as the Hub has it."""
    import torch
    import transformers as t

    kind, tokenizer_kind, settings = STACKS[name]
    tokenizer = make_tokenizer(tokenizer_kind)
    settings = copy.deepcopy(settings | _TOKENS | {"vocab_size": len(tokenizer)} | changes)
    model_class = t.AutoModelForMaskedLM if kind == "modernbert" else t.AutoModelForCausalLM
    if kind in ("clip", "siglip"):
        vision = {key: settings[key] for key in SIZES} | {"image_size": 8, "patch_size": 4}
        settings, model_class = {"text_config": settings | {"eos_token_id": 4}, "vision_config": vision}, t.AutoModel
        settings |= {"projection_dim": 24} if kind == "clip" else {}
    torch.manual_seed(0)
    model = model_class.from_config(t.AutoConfig.for_model(kind, **settings))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="40KB" if dtype != "float32" else "5GB")
    tokenizer.save_pretrained(folder)
    return folder


def pytorch_states(name, text):
    """(layer, place, dim), each place's characters, and for a two-tower model its output embedding."""
    import torch

    model, tokenizer, pads = _reference(name)
    encoded = tokenizer(text, return_offsets_mapping=True)
    ids, offsets = encoded["input_ids"], encoded["offset_mapping"]
    if len(ids) == len(tokenizer(text, add_special_tokens=False)["input_ids"]):
        ids, offsets = [tokenizer.bos_token_id, *ids], [(0, 0), *offsets]
    ids = torch.tensor([ids + [tokenizer.pad_token_id] * (64 - len(ids)) * pads])
    with torch.no_grad():
        states = getattr(model, "text_model", model)(ids, output_hidden_states=True).hidden_states
        output = model.get_text_features(ids).pooler_output[0].numpy() if hasattr(model, "text_model") else None
    return torch.cat(states).numpy(), offsets, output


@functools.lru_cache(maxsize=1)
def _reference(name):
    import torch
    import transformers as t

    model, tokenizer = t.AutoModel.from_pretrained(name, dtype=torch.float32), t.AutoTokenizer.from_pretrained(name)
    if not tokenizer.is_fast:
        slow, tokenizer = tokenizer, t.PreTrainedTokenizerFast.from_pretrained(name)
        assert all(slow(text)["input_ids"] == tokenizer(text)["input_ids"] for text in sentences(30))
    return model.eval(), tokenizer, model.config.model_type == "siglip"


def assert_equals_transformers(model, name, texts):
    """Each occurrence and each sentence's summary, at every layer, within 1e-4 of its norm."""
    import groundvec

    words, summaries = (groundvec.embed(model, texts, WORDS, subwords=choice) for choice in ("max", "summary"))
    assert words.occurrences.height >= len(texts) / 2
    reference = functools.cache(lambda number: pytorch_states(name, texts[number]))
    for vector, summary, (number, _, start, stop) in zip(
        words.vectors, summaries.vectors, words.occurrences.iter_rows(), strict=True
    ):
        states, offsets, output = reference(number)
        places = [n for n, (a, b) in enumerate(offsets) if a < stop and b > start and texts[number][a:b].strip()]
        whole = states[:, 0 if model.manifest.family == "modernbert" else -1]
        whole = whole if output is None else np.vstack([whole, np.pad(output, (0, whole.shape[1] - len(output)))])
        for ours, theirs in (vector, states[:, places].max(axis=1)), (summary, whole):
            assert ours.shape == theirs.shape
            assert (np.linalg.norm(ours - theirs, axis=1) <= 1e-4 * np.linalg.norm(theirs, axis=1)).all(), texts[number]
