"""Generated inputs and models, so that the suite runs offline."""

import base64
import itertools
from functools import cache

import numpy as np
import polars as pl
import torch
import transformers

from groundvec.toolkit.corpus.reading import Corpus
from groundvec.toolkit.inputs.datasets import BUNDLED, load_benchmarks, vocabulary
from groundvec.toolkit.inputs.words import read_words
from groundvec.toolkit.stores.images import Regions
from groundvec.toolkit.stores.regions import RegionsRecord, RegionWriter, stored_image

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
FILLERS = ("a", "the", "of", "on", "in", "with", "and", "is", "near", "two", "some", "are", "at", "its", "by")
TINY = {"hidden_size": 64, "num_attention_heads": 1, "intermediate_size": 128}
SMOLLM2 = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
SMOLLM2 |= {"num_attention_heads": 9, "num_key_value_heads": 3}


@cache
def words(bench):
    return read_words(bench.words) if bench.words else vocabulary(load_benchmarks(list(BUNDLED)))


def write_lines(path, lines):
    with path.open("w", encoding="utf-8") as file:
        file.writelines(line + "\n" for line in lines)
    return path


def word_file(bench):
    return write_lines(bench.folder / "words.txt", words(bench))


def generated(targets, count, length=12, target_share=0.3):
    """Sentences of about `length` words, with targets drawn by Zipf's law."""
    random, pool = np.random.default_rng(0), pl.Series([*targets, *FILLERS])
    zipf = 1 / np.arange(10, 10 + len(targets))
    odds = np.concatenate([zipf / zipf.sum() * target_share, np.full(len(FILLERS), (1 - target_share) / len(FILLERS))])
    for start in range(0, count, 100_000):
        lengths = random.poisson(length - 5, min(count - start, 100_000)) + 5
        frame = pl.DataFrame(
            {
                "row": np.repeat(np.arange(len(lengths)), lengths),
                "word": pool.gather(random.choice(len(pool), lengths.sum(), p=odds)),
            }
        )
        yield from frame.group_by("row", maintain_order=True).agg(pl.col("word").str.join(" "))["word"]


def captions(bench, count):
    if bench.corpus:
        return list(
            itertools.islice((text for chunk in Corpus(bench.corpus).chunks() for text in chunk["text"]), count)
        )
    return list(generated(words(bench), count))


def vocabulary_folder(bench, name):
    """A folder with a WordPiece vocabulary of BERT's size, in which every tenth target takes two pieces."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLERS]
    pieces += [prefix + chr(code) for prefix in ("", "##") for code in range(33, 127)]
    for number, word in enumerate(words(bench)):
        pieces += [word] if number % 10 or len(word) < 4 else [word[:2], "##" + word[2:]]
    pieces = list(dict.fromkeys(pieces))
    (folder := bench.folder / name).mkdir()
    write_lines(folder / "vocab.txt", pieces + [f"[unused{number}]" for number in range(30522 - len(pieces))])
    return folder


@cache
def untrained(bench, kind, tiny=False):
    """A Hugging Face folder that groundvec and its peers both load."""
    sizes = {
        "bert": TINY | {"num_hidden_layers": 2},
        "lxmert": TINY | {"l_layers": 2, "r_layers": 1, "x_layers": 1},
        "distilbert": {"dim": 64, "n_heads": 1, "hidden_dim": 128, "n_layers": 2},
        "llama": TINY | {"num_hidden_layers": 2, "num_key_value_heads": 1},
        "modernbert": TINY | {"num_hidden_layers": 2},
    }[kind]
    torch.manual_seed(0)
    full = {"llama": SMOLLM2}.get(kind, {})
    config = transformers.AutoConfig.for_model(kind, **full | (sizes if tiny or bench.size == "tiny" else {}))
    folder = vocabulary_folder(bench, f"{kind}-{tiny}")
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    if kind in ("llama", "modernbert"):  # their own tokenizer classes cannot read that vocabulary
        transformers.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    return str(folder)


def bert(bench):
    return untrained(bench, "bert") if bench.random_weights else "google-bert/bert-base-uncased"


def regions(number, width=2048, count=36):
    random = np.random.default_rng(number)
    features = np.maximum(random.standard_normal((count, width), np.float32) - 0.5, 0).astype(np.float16)
    return Regions(features, np.sort(random.random((count, 2, 2), np.float32), axis=1).reshape(count, 4))


def region_store(path, images, width=2048):
    """Image n has the regions `regions(n % 1000)`."""
    writer, made = RegionWriter(path, "float16"), cache(regions)
    for number in range(images):
        writer.add(stored_image(str(number), "", made(number % 1000, width), "float16"))
    writer.finish(RegionsRecord(job={}))
    return path


def feature_tsv(path, images, count=36):
    @cache
    def fields(number):
        features, boxes = regions(number, count=count)
        return "\t".join(base64.b64encode(array.astype("<f4").tobytes()).decode() for array in (boxes * 500, features))

    return write_lines(path, (f"{number}\t500\t500\t{count}\t{fields(number % 50)}" for number in range(images)))


def caption_table(path, texts, images):
    pl.DataFrame({"text": texts, "image": np.arange(len(texts)) * images // len(texts)}).write_parquet(path)
    return path
