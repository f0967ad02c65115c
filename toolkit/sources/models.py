"""From a MODEL argument to an exported folder."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...errors import GroundvecError
from ...export.checkpoint import Checkpoint, find_weights, read_json, weight_files
from ...export.manifest import Origin
from ..artifacts.identity import fingerprint, remembered_digests
from ..artifacts.paths import PathLike, cache_home, safe_name
from ..console.progress import ProgressBar, log
from .downloads import Download, unpack, verify_zip

BERT = "google-bert/bert-base-uncased"
DETECTOR = "unc-nlp/frcnn-vg-finetuned"
_VOLTA = "https://sid.erda.dk/share_redirect/"
RELEASED = {
    "lxmert": Download("ctrl_lxmert.bin", _VOLTA + "Dp1g16DIA5", verify=Checkpoint),
    "uniter": Download("ctrl_uniter.bin", _VOLTA + "FeYIWpMSFg", verify=Checkpoint),
    "vilbert": Download("ctrl_vilbert.bin", _VOLTA + "aQCx8cLWK7", verify=Checkpoint),
    "visualbert": Download("ctrl_visualbert.bin", _VOLTA + "GCBlzUuoJl", verify=Checkpoint),
    "vokenization": Download(
        "vlm_12L_768H_wiki.zip", "https://nlp.cs.unc.edu/data/vokenization/vlm_12L_768H_wiki.zip", verify=verify_zip
    ),
}
MULTIMODAL = ("lxmert", "uniter", "vilbert", "visualbert")
PAPER_MODELS = ("bert", *RELEASED)
_HUB_IDS = {"bert": BERT, "detector": DETECTOR}
_DESCRIPTIONS = (
    "config",
    "vocab",
    "merges",
    "tokenizer",
    "special_tokens",
    "added_tokens",
    "sentencepiece",
    "spiece",
    "spm",
    "adapter",
)


def _folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


@dataclass(frozen=True)
class ModelSource:
    """A built-in name or a Hub id, local files, or both."""

    name: str
    files: Path | None
    random_weights: bool
    is_named: bool  # whether `name` is a built-in name or a Hub id, not just the folder's name
    traced: bool = False  # as release 0.1.0 exported all but BERT and its kin

    def _origin(self, files: Path | None) -> Origin:
        from .hub import commit_of

        released = self.name in PAPER_MODELS and not self.files and not self.random_weights
        return Origin(self.name, self.random_weights, self.name if released else None, revision=commit_of(files))

    @property
    def read_files(self) -> list[Path]:
        """The local files that an export reads. A training run keeps others beside them."""
        if not self.files:
            return []
        beside = (path for path in sorted(_folder_of(self.files).iterdir()) if path.is_file())
        described = [path for path in beside if path.name.startswith(_DESCRIPTIONS) and path.suffix != ".log"]
        with suppress(GroundvecError):  # random weights need none, and the export says what else is amiss
            return described + [
                path for path in dict.fromkeys([find_weights(self.files), *weight_files(self.files)]) if path.is_file()
            ]
        return described

    @property
    def cache_path(self) -> Path:
        name = safe_name(self.name) + ("@random" if self.random_weights else "")
        if self.files:
            files = self.read_files
            name += "-" + fingerprint([[path.name for path in files], remembered_digests(files)])
        # Release 0.1.0's exports of the built-in models are still right. It misread some other checkpoints.
        first = cache_home() / "models-1" / name
        return first if self.traced or (is_built_in(self.name) and first.exists()) else cache_home() / "models-2" / name

    def _announce(self) -> None:
        log.info("Exporting %s%s.", self.name, " with random weights" if self.random_weights else "")

    def write(self, folder: Path) -> None:
        from .hub import hub_folder

        files = self.files
        if self.name == "detector" and self.is_named:
            from ...export.detector import write_detector

            files = files or (None if self.random_weights else hub_folder(DETECTOR, tokenizer=False))
            self._announce()
            write_detector(self._origin(files), files, folder)
            return
        if not files and self.name not in RELEASED:
            files = hub_folder(_HUB_IDS.get(self.name, self.name), weights=not self.random_weights)
        elif not files and not self.random_weights:
            files = RELEASED[self.name].fetch()
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            if files and files.suffix.lower() == ".zip":
                unpack(files, Path(scratch))
                files = next((path.parent for path in sorted(Path(scratch).rglob("config.json"))), Path(scratch))
            self._write_model(files, folder)

    def _write_model(self, files: Path | None, folder: Path) -> None:
        from ...export import families
        from ...export.folder import Ingredients, check_family, write_folder
        from ...export.screening import refuse_adapter
        from ...export.tokenizer import has_tokenizer
        from .hub import hub_folder

        beside = files and _folder_of(files)
        if beside:
            refuse_adapter(beside)
        built_in = families.CTRL_CONFIGS.get(self.name, families.BERT_BASE) if self.name in PAPER_MODELS else None
        if beside and (beside / "config.json").is_file():
            config = read_json(beside / "config.json")
            if built_in and self.is_named:
                check_family(families.family_of_config(config), families.family_of_config(built_in), beside)
        elif not self.is_named:
            raise GroundvecError(
                f"{beside} holds no config.json. For a bare weights file, name its architecture: "
                "`groundvec export lxmert --checkpoint FILE`."
            )
        else:
            config = built_in or read_json(hub_folder(self.name, weights=False) / "config.json")
        if beside and (has_tokenizer(beside) or not (self.is_named or "image_embeddings" in config)):
            tokenizer = beside
        else:
            # The Hub's VisualBERT checkpoints come without a tokenizer, and use BERT's like the built-in models.
            uses_bert = built_in or "image_embeddings" in config or config.get("model_type") == "visual_bert"
            repository = config.get("bert_model", BERT) if uses_bert else self.name
            tokenizer = hub_folder(BERT if repository == "bert-base-uncased" else repository, weights=False)
        self._announce()
        with ProgressBar(self.name, None, "MB") as bar:
            said = {"Writing the weights"}

            def report(step: str, written: float) -> None:
                bar.update(written / 1e6)
                if step not in said:
                    said.add(step)
                    log.info("%s.", step)

            write_folder(
                Ingredients(self._origin(files), config, tokenizer, files or tokenizer, report, self.traced), folder
            )


def is_built_in(model: PathLike) -> bool:
    """A built-in name wins over a folder of that name, which is `./NAME`."""
    return isinstance(model, str) and model in (*PAPER_MODELS, "detector")
