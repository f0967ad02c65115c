"""Saves a checkpoint's tokenizer in the form that extraction loads without transformers."""

from pathlib import Path
from typing import Any

from tokenizers import BertWordPieceTokenizer, Tokenizer

from ..errors import DamagedError, GroundvecError, first_line
from .manifest import TOKENIZER_FILE, Framing

TOKENIZER_FILES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
)


def has_tokenizer(folder: Path) -> bool:
    return any((folder / name).is_file() for name in TOKENIZER_FILES)


def load_tokenizer(folder: Path) -> Tokenizer:
    """An exported folder's."""
    try:
        return Tokenizer.from_file(str(folder / TOKENIZER_FILE))
    except Exception as error:  # tokenizers raises plain Exception
        raise DamagedError(f"{folder / TOKENIZER_FILE} is damaged. Delete the folder and export again.") from error


def _load(folder: Path, config: dict[str, Any]) -> tuple[Tokenizer, int | None, int | None]:
    """The tokenizer, its unknown piece and its start token."""
    described = any((folder / name).is_file() for name in ("tokenizer.json", "tokenizer_config.json"))
    if (folder / "vocab.txt").is_file() and not described:
        plain = BertWordPieceTokenizer(str(folder / "vocab.txt"), lowercase=config.get("do_lower_case", True))
        return Tokenizer.from_str(plain.to_str()), plain.token_to_id("[UNK]"), None

    from transformers import AutoTokenizer

    loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    start = loaded.eos_token_id if loaded.bos_token_id is None else loaded.bos_token_id
    return loaded.backend_tokenizer, loaded.unk_token_id, start


def export_tokenizer(
    source: Path, config: dict[str, Any], folder: Path, vocabulary: int, max_length: int, decoder: bool = False
) -> Framing:
    if not has_tokenizer(source):
        raise GroundvecError(f"{source} holds no tokenizer. Put the model's tokenizer.json or vocab.txt there.")
    try:
        tokenizer, unknown, start = _load(source, config)
    except Exception as error:  # tokenizers raises plain Exception
        raise GroundvecError(f"The tokenizer in {source} is damaged or not supported: {first_line(error)}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    special = {number for number, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    pieces = sorted(set(tokenizer.get_vocab().values()) - special)
    if not pieces or pieces[-1] >= vocabulary:
        raise GroundvecError(
            f"The tokenizer in {source} has {tokenizer.get_vocab_size():,} pieces, but the model has {vocabulary:,}. "
            "Put the model's own tokenizer.json or vocab.txt beside its weights."
        )
    probe = tokenizer.encode("a")
    inside = [place for place, sequence in enumerate(probe.sequence_ids) if sequence is not None]
    prefix, suffix = probe.ids[: inside[0]], probe.ids[inside[-1] + 1 :]
    if decoder and not prefix:
        # A decoder's first position has a huge norm, which would swamp the mean of any word that stands there.
        if start is None:
            raise GroundvecError(f"The tokenizer in {source} names no start token, which a decoder needs.")
        prefix = [start]
    texts = tokenizer.decode_batch([[piece] for piece in pieces])
    blank = [piece for piece, text in zip(pieces, texts, strict=True) if not text.strip().strip("▁")]
    (folder / TOKENIZER_FILE).write_bytes(tokenizer.to_str(pretty=True).encode())  # `save` would hide a full disk
    return Framing(prefix, suffix, unknown, blank, max_length)
