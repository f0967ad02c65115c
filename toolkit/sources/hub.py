"""Model files from the Hugging Face Hub: only those that are needed, and no connection once they are cached."""

import os
from fnmatch import fnmatch
from pathlib import Path

from ...errors import DownloadError, GroundvecError, some
from ...export.checkpoint import WEIGHT_FILES, read_json
from ...export.tokenizer import TOKENIZER_FILES, has_tokenizer
from ..artifacts.paths import cache_home, safe_name
from ..console.progress import log
from .downloads import TIMEOUT_SECONDS, failure_reason

_SMALL_FILES = (
    *TOKENIZER_FILES,
    *(
        "config.json",
        "config.yaml",
        "merges.txt",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "adapter_config.json",
    ),
)


def _is_complete(folder: Path, weights: bool, tokenizer: bool) -> bool:
    if not any(folder.glob("config.*")) or (tokenizer and not has_tokenizer(folder)):
        return False
    for path in (folder / name for name in WEIGHT_FILES):
        if weights and path.is_file():
            shards = read_json(path)["weight_map"].values() if path.suffix == ".json" else []
            return all((folder / shard).is_file() for shard in shards)
    return not weights


def _local_hint(name: str) -> str:
    if not (parent := Path(name).parent).name or not parent.is_dir():
        return ""
    folders = sorted(path for path in parent.iterdir() if path.is_dir())
    return f"\nIf you meant a folder, {name} does not exist. {parent} holds: {some(folders) or 'no folder'}."


def commit_of(folder: Path | None) -> str | None:
    """The commit that a folder of the Hub's cache holds."""
    return folder.name if folder and folder.parent.name == "snapshots" else None


def hub_folder(name: str, weights: bool = True, tokenizer: bool = True) -> Path:
    """`name` is an id, perhaps with `@REVISION`."""
    import huggingface_hub as hub
    from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError, RevisionNotFoundError

    repository, revision = name.partition("@")[0], name.partition("@")[2] or None
    by_hand = cache_home() / "downloads" / safe_name(name)
    own_cache = cache_home() / "hub" if os.environ.get("GROUNDVEC_HOME") else None
    unknown = f"Unknown model {repository!r}: it is no built-in name, no folder and no public Hugging Face id."
    if _is_complete(by_hand, weights, tokenizer):
        return by_hand
    try:
        for cache in own_cache, None:
            for config in "config.json", "config.yaml":
                found = hub.try_to_load_from_cache(repository, config, cache, revision)
                if isinstance(found, str) and _is_complete(Path(found).parent, weights, tokenizer):
                    return Path(found).parent
        listing = hub.model_info(repository, revision=revision, timeout=2 * TIMEOUT_SECONDS[0])
        names = [file.rfilename for file in listing.siblings or []]
        patterns = list(_SMALL_FILES)
        if weights:
            safe = any(name in names for name in WEIGHT_FILES[:2])
            patterns += ["model*.safetensors*"] if safe else ["pytorch_model*.bin*"]
        log.info("Downloading %s from the Hugging Face Hub.", repository)
        wanted = [name for name in names if "/" not in name and any(fnmatch(name, pattern) for pattern in patterns)]
        return Path(hub.snapshot_download(repository, revision=revision, cache_dir=own_cache, allow_patterns=wanted))
    except GatedRepoError as error:
        raise GroundvecError(
            f"{repository} is gated. Accept its terms at {hub.constants.ENDPOINT}/{repository}, and log in with "
            "`hf auth login`, or set HF_TOKEN."
        ) from error
    except RevisionNotFoundError as error:
        raise GroundvecError(f"{repository} has no branch, tag or commit {revision!r}.") from error
    except (HFValidationError, RepositoryNotFoundError) as error:
        raise GroundvecError(unknown + _local_hint(name)) from error
    except Exception as error:  # the Hub client passes on the errors of whichever HTTP library it uses
        raise DownloadError(
            f"Could not download the model {name!r} from {hub.constants.ENDPOINT}/{repository}: "
            f"{failure_reason(error)}. If that name is right, get its files elsewhere, and put them in {by_hand}"
            + _local_hint(name)
        ) from error
