"""Every other command, through the command line and the Python API, and how time and memory grow with the input."""

import logging

import numpy as np
import polars as pl

import groundvec
from groundvec.benchmarks.suite import inputs
from groundvec.benchmarks.suite.multimodal import untrained_folder
from groundvec.toolkit.inputs.datasets import NORMS

PAIR_COUNTS = (65, 306, 957, 2976, 2890)  # the paper's


def both(bench, name, function, *arguments, at_most=None):
    """Time the function, then the command. Returns the command's seconds and peak GB."""
    bench.time(f"{name}: Python", function, warm_up=bench.size != "full")
    seconds, peak = bench.command(f"{name}: command", *arguments)
    if at_most:
        bench.figure(name, seconds, "s", at_most=at_most)
    return seconds, peak


def _study(bench, words, scale):
    """Seven stores of random vectors, five pair files and norms."""
    from groundvec.toolkit.stores.vector_store import write_vectors

    random, folder = np.random.default_rng(0), bench.folder / f"study-{scale}"
    (pairs := folder / "pairs").mkdir(parents=True)
    for number, count in enumerate(PAIR_COUNTS):
        chosen = pl.Series(words).gather(random.integers(0, len(words), 2 * (count := max(int(count * scale), 20))))
        pl.DataFrame({"word1": chosen[:count], "word2": chosen[count:], "score": random.random(count)}).write_csv(
            pairs / f"set{number}.csv"
        )
    NORMS.path.parent.mkdir(exist_ok=True)
    rated = [*words, *(f"other{number}" for number in range(bench.pick(0, 37_000, 37_000)))]
    pl.DataFrame({"word": rated, "concreteness": random.uniform(2.5, 5, len(rated))}).write_csv(NORMS.path)
    like = groundvec.extract(inputs.untrained(bench, "bert", tiny=True), words=words[:1], alone=True)
    width, layers = bench.pick(16, 768, 768), list(range(13))
    matrix = random.standard_normal((len(words) + 100, width), np.float32)
    stores = [folder / f"model{number}.zarr" for number in range(bench.pick(2, 7, 7))]
    for number, store in enumerate(stores):
        read = lambda place, number=number: matrix[13 * number + place :][: len(words)]  # noqa: E731
        write_vectors(store, groundvec.Vectors("", words, layers, width, np.ones(len(words), int), like.attrs, read))
    return stores, pairs


def _scoring(bench, scale, targets):
    words = [f"word{number}" for number in range(max(int(2278 * scale), 50))]
    stores, pairs = _study(bench, words, scale)
    page, size = pairs.parent / "report.html", f"{len(stores)} stores of {len(words):,} words"
    scored = both(
        bench,
        f"score, {size}",
        lambda: groundvec.score(stores, pairs),
        "score",
        *stores,
        "-b",
        pairs,
        at_most=targets and 3,
    )
    arguments = "report", *stores, "-b", pairs, "-o", page, "--overwrite"
    reported = both(
        bench,
        f"report, {size}",
        lambda: groundvec.report(stores, page, pairs, overwrite=True),
        *arguments,
        at_most=targets and 20,
    )
    looked_up = both(
        bench,
        "similar",
        lambda: groundvec.similar(stores[0], words[0]),
        "similar",
        stores[0],
        words[0],
        at_most=targets and 1,
    )
    output = pairs.parent / "vectors.bin"
    arguments = "convert", stores[0], "--layer", 3, "-o", output, "--overwrite"
    converted = both(bench, "convert", lambda: groundvec.convert(stores[0], output, 3, overwrite=True), *arguments)
    return {"score": scored, "report": reported, "similar": looked_up, "convert": converted}, words, pairs


def _sampling(bench, count, at_most=None):
    corpus = inputs.write_lines(bench.folder / "lines.txt", inputs.generated(inputs.words(bench), count))
    words, output = inputs.word_file(bench), bench.folder / "sample.parquet"
    arguments = "sample", corpus, "--words", words, "-o", output, "--overwrite"
    return both(
        bench, f"sample, {count:,} captions", lambda: groundvec.sample(corpus, words=words), *arguments, at_most=at_most
    )


def _converting(bench, images):
    table, output = inputs.feature_tsv(bench.folder / "features.tsv", images), bench.folder / "converted.zarr"
    arguments = "features", table, "-o", output, "--overwrite"
    seconds, peak = both(
        bench, f"features, {images:,} images", lambda: groundvec.features(table, output, overwrite=True), *arguments
    )
    bench.figure("features: rate", table.stat().st_size / 1e6 / seconds, "MB/s", at_least=150)
    bench.figure("features: peak memory", peak, "GB", at_most=1)
    return seconds, peak


def commands(bench):
    logging.getLogger("groundvec").setLevel(logging.ERROR)
    bench.figure("--help", bench.command("--help", "--help")[0], "s", at_most=0.3)
    _sampling(bench, bench.pick(200, 100_000, 1_000_000), at_most=10)
    _converting(bench, bench.pick(2, 200, 4000))
    _, words, pairs = _scoring(bench, bench.pick(0.01, 0.2, 1), targets=True)
    random, count = np.random.default_rng(0), bench.pick(100, 20_000, 400_000)
    rows = [" ".join(f"{value:.5g}" for value in random.normal(0, 0.4, 300)) for _ in range(997)]
    names = [*words, *(f"other{number}" for number in range(count - len(words)))]
    glove = inputs.write_lines(bench.folder / "glove.txt", (f"{name} {rows[n % 997]}" for n, name in enumerate(names)))
    both(
        bench,
        f"score, GloVe file of {count:,} × 300",
        lambda: groundvec.score(glove, pairs),
        "score",
        glove,
        "-b",
        pairs,
        at_most=10,
    )


def _growth(bench, measure):
    """`measure` takes a factor for the input's size, and gives the seconds and peak GB of each thing that it names."""
    small = measure(1)
    large = small if bench.size == "tiny" else measure(10)  # tiny only shows that it works
    for name, (seconds, peak) in large.items():
        bench.figure(f"{name}: time for ten times the input", seconds / small[name][0], "×", at_most=11)
        bench.figure(f"{name}: peak memory, from {small[name][1]:.2f} GB", peak, "GB")


def scaling(bench):
    """A tiny model, so that what is timed is everything around the model."""
    bench.repeats, repeats = 1, bench.repeats
    unit, output = bench.pick(10, 100, 10_000), bench.folder / "scaled.zarr"
    bert, lxmert = (
        groundvec.export_model(inputs.untrained(bench, "bert", tiny=True)),
        untrained_folder(bench, "lxmert", tiny=True),
    )

    def extract(name, model, corpus, words, *options):
        word_list = inputs.write_lines(bench.folder / "targets.txt", words)
        return bench.command(
            f"extract, {name}",
            "extract",
            model,
            corpus,
            "--words",
            word_list,
            *options,
            "--device",
            bench.device,
            "--overwrite",
            "-o",
            output,
        )

    def lines(count, length=12, target_share=0.01):
        sentences = inputs.generated(inputs.words(bench), count, length, target_share * bench.pick(20, 1, 1))
        return extract(
            f"{count:,} lines of {length} words",
            bert,
            inputs.write_lines(bench.folder / "lines.txt", sentences),
            inputs.words(bench),
        )

    def words(count):
        targets = [f"w{number}" for number in range(count)]
        return extract(
            f"{count:,} target words",
            bert,
            inputs.write_lines(bench.folder / "lines.txt", inputs.generated(targets, 2 * count)),
            targets,
        )

    def images(count):
        store = inputs.region_store(bench.folder / f"scaled-{count}.zarr", count, width=64)
        corpus = inputs.caption_table(
            bench.folder / "scaled.parquet", list(inputs.generated(inputs.words(bench), count)), count
        )
        return extract(
            f"{count:,} images", lxmert, corpus, inputs.words(bench), "--features", store, "--layers", "19,21"
        )

    _growth(bench, lambda factor: {"lines": lines(factor * unit * 100)})
    _growth(bench, lambda factor: {"long sentences": lines(factor * unit // 10, 700)})
    _growth(bench, lambda factor: {"target words": words(factor * unit)})
    _growth(bench, lambda factor: {"images": images(factor * unit)})
    _growth(bench, lambda factor: {"sample": _sampling(bench, factor * unit * 100)})
    _growth(bench, lambda factor: {"features": _converting(bench, factor * unit // 10)})
    _growth(bench, lambda factor: _scoring(bench, factor * bench.pick(0.002, 0.11, 1.01), targets=None)[0])
    bench.repeats = repeats
