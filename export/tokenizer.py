"""Saves a checkpoint's tokenizer in the form that extraction loads without transformers."""

import json
import re
import string
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers import BertWordPieceTokenizer, Regex, Tokenizer, normalizers
from tokenizers.processors import TemplateProcessing

from ..errors import DamagedError, GroundvecError, first_line
from .checkpoint import quiet, read_json
from .manifest import TOKENIZER_FILE, Framing

TOKENIZER_FILES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
)
_ROLES = ("unk", "bos", "eos", "pad", "cls", "sep", "mask")


def has_tokenizer(folder: Path) -> bool:
    return any((folder / name).is_file() for name in TOKENIZER_FILES)


def load_tokenizer(folder: Path) -> Tokenizer:
    """An exported folder's."""
    try:
        return Tokenizer.from_file(str(folder / TOKENIZER_FILE))
    except Exception as error:  # tokenizers raises plain Exception
        raise DamagedError(f"{folder / TOKENIZER_FILE} is damaged. Delete the folder and export again.") from error


def _is_cased(pieces: Collection[str]) -> bool:
    """Whether a WordPiece vocabulary has capitals beyond its few special tokens."""
    return sum(piece != piece.lower() and piece[0] not in "[<" for piece in pieces) > len(pieces) / 100


def _with_offsets(slow: Any, folder: Path) -> Tokenizer:
    """SigLIP's class gives no offsets. Its released tokenizer.json does, but `save_pretrained` leaves that out."""
    if (folder / "tokenizer.json").is_file():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    if type(slow).__name__ != "SiglipTokenizer":
        raise ValueError("it gives no offsets, and there is no tokenizer.json.")
    from transformers.convert_slow_tokenizer import SpmConverter

    tokenizer, punctuation = SpmConverter(slow).converted(), Regex(f"[{re.escape(string.punctuation)}]")
    steps = [normalizers.Replace(punctuation, ""), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip()]
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Lowercase()] * slow.do_lower_case + [*steps, tokenizer.normalizer]
    )
    tokenizer.post_processor = TemplateProcessing(
        f"$A {slow.eos_token}", special_tokens=[(slow.eos_token, slow.eos_token_id)]
    )
    return tokenizer


def _load(folder: Path, config: dict[str, Any]) -> tuple[Tokenizer, dict[str, int | None]]:
    """The tokenizer, and its tokens by their role."""
    described = any((folder / name).is_file() for name in ("tokenizer.json", "tokenizer_config.json"))
    if (folder / "vocab.txt").is_file() and not described:
        is_cased = _is_cased((folder / "vocab.txt").read_text(encoding="utf-8").split())
        plain = BertWordPieceTokenizer(str(folder / "vocab.txt"), lowercase=config.get("do_lower_case", not is_cased))
        return Tokenizer.from_str(plain.to_str()), {role: plain.token_to_id(f"[{role.upper()}]") for role in _ROLES}

    from transformers import AutoTokenizer

    load = partial(AutoTokenizer.from_pretrained, folder, trust_remote_code=False, local_files_only=True)
    loaded, settings = load(), folder / "tokenizer_config.json"
    # BERT's class and its kin lower-case unless they are told not to, whatever tokenizer.json says.
    is_guess = not (settings.is_file() and "do_lower_case" in read_json(settings))
    if is_guess and getattr(loaded, "do_lower_case", False) and _is_cased(loaded.get_vocab()):
        loaded = load(do_lower_case=False)
    tokenizer = getattr(loaded, "backend_tokenizer", None) or _with_offsets(loaded, folder)
    return tokenizer, {role: getattr(loaded, f"{role}_token_id") for role in _ROLES}


def _with_own_tokens(tokenizer: Tokenizer, roles: Collection[int | None], vocabulary: int) -> Tokenizer:
    """Special tokens in a corpus are only text, like [SEP]. Those that a user added as new words are made ordinary."""
    record, trained = json.loads(tokenizer.to_str()), tokenizer.get_vocab_size(with_added_tokens=False)
    own = [
        token
        for token in record["added_tokens"]
        if token["special"] and token["id"] not in roles and token["id"] < vocabulary
        if token["content"].isalnum() or (token["id"] >= trained and not token["content"].startswith("<|"))
    ]
    for token in own:
        token["special"] = False
    return Tokenizer.from_str(json.dumps(record)) if own else tokenizer


def export_tokenizer(
    source: Path,
    config: dict[str, Any],
    folder: Path,
    vocabulary: int,
    max_length: int,
    decoder: bool = False,
    pads: bool = False,
) -> Framing:
    if not has_tokenizer(source):
        raise GroundvecError(f"{source} holds no tokenizer. Put the model's tokenizer.json or vocab.txt there.")
    try:
        with quiet():
            tokenizer, roles = _load(source, config)
    except Exception as error:  # tokenizers raises plain Exception
        raise GroundvecError(f"The tokenizer in {source} is damaged or not supported: {first_line(error)}") from error
    tokenizer = _with_own_tokens(tokenizer, roles.values(), vocabulary)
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
        if (start := roles["eos"] if roles["bos"] is None else roles["bos"]) is None:
            raise GroundvecError(f"The tokenizer in {source} names no start token, which a decoder needs.")
        prefix = [start]
    texts = tokenizer.decode_batch([[piece] for piece in pieces])
    blank = [piece for piece, text in zip(pieces, texts, strict=True) if not text.strip().strip("▁")]
    (folder / TOKENIZER_FILE).write_bytes(tokenizer.to_str(pretty=True).encode())  # `save` would hide a full disk
    return Framing(prefix, suffix, roles["unk"], blank, max_length, padding=roles["pad"] if pads else None)
