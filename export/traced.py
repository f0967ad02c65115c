"""Exports, by tracing, the Hugging Face text models that our own encoder does not cover."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir
import onnxruntime
import torch
import transformers

from ..errors import GroundvecError, first_line, some
from .checkpoint import Checkpoint, quiet
from .manifest import MODEL_FILE
from .portable import output_name
from .screening import refuse_unread
from .stack import LONGEST
from .weights import WEIGHTS_FILE

_OPSET = 20
_TOLERANCE = 1e-3


class _HiddenStates(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any) -> tuple[Any, ...]:
        return tuple(self.model(input_ids=input_ids, output_hidden_states=True, return_dict=True).hidden_states)


def _skeleton(config: Any) -> Any:
    with torch.device("meta"):
        return transformers.AutoModel.from_config(config, trust_remote_code=False)


def _difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The most that a token's state differs, as a share of its norm or of its median value.

    Rounding in a huge value is small beside the norm. A fault in the ordinary values shows in their median.
    """
    error, size = np.abs(ours - theirs), np.abs(theirs) + np.finfo(np.float32).tiny
    return max(
        float(np.max(measure(error, axis=-1) / measure(size, axis=-1))) for measure in (np.linalg.norm, np.median)
    )


def _load(source: Path, random_weights: bool) -> Any:
    config = transformers.AutoConfig.from_pretrained(
        source if source.is_dir() else source.parent, trust_remote_code=False
    )
    config.use_cache = False
    options = {"dtype": torch.float32, "attn_implementation": "eager", "trust_remote_code": False}
    if random_weights:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            model = transformers.AutoModel.from_config(config, **options)
    else:
        # Given a folder, transformers would choose a weights file by itself.
        places = (checkpoint := Checkpoint(source)).places.values()
        tensors = {name.removeprefix("module."): checkpoint.load(file, name) for file, name in places}
        model, report = type(_skeleton(config)).from_pretrained(
            None, config=config, state_dict=tensors, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
        unused = ("pooler.", "decoder.") if config.is_encoder_decoder else ("pooler.",)
        absent = [*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])]
        if absent := sorted(name for name in absent if not name.startswith(unused)):
            raise GroundvecError(f"{source} lacks these tensors, or has them in another shape: {some(absent)}.")
        read, prefix = {name for name in model.state_dict() if not name.startswith(unused)}, model.base_model_prefix
        refuse_unread((name.removeprefix(f"{prefix}.") for name in report["unexpected_keys"]), read, source)
    return (model.get_encoder() if config.is_encoder_decoder else model).eval()


class TracedModel:
    def __init__(self, source: Path, random_weights: bool) -> None:
        self._source = source
        with self._explained():
            model = _load(source, random_weights)
            self._module = _HiddenStates(model).eval()
            table = model.get_input_embeddings()
            self.vocabulary = int(table.num_embeddings)
            ids = self._ids(1, 6).repeat(2, 1)
            ids[1, -1] = ids[1, -1] % (self.vocabulary - 1) + 1
            states = self._states(ids)
        if any(state.shape != (2, 6, states[0].shape[-1]) for state in states):
            raise GroundvecError(f"{source} is not supported: its layers differ in width or in length.")
        self.layers, self.width = list(range(len(states))), int(states[0].shape[-1])
        # Configurations do not say reliably whether attention is causal; changing the last token does.
        self.is_decoder = np.allclose(states[-1][0, :-1], states[-1][1, :-1], rtol=0, atol=1e-6 * states[-1].std())
        limit = getattr(model.config, "max_position_embeddings", None) or -1
        # Tables in RoBERTa's style reserve the positions up to the padding index.
        reserved = getattr(
            getattr(getattr(model, "embeddings", None), "position_embeddings", None), "padding_idx", None
        )
        self.max_length = min(limit - (0 if reserved is None else reserved + 1), LONGEST) if limit > 0 else 512

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with quiet():
                yield
        except (GroundvecError, MemoryError, OSError):
            raise
        except Exception as error:  # an arbitrary architecture can fail in arbitrary ways
            reason = (
                "it needs code of its own, which groundvec never runs" if "trust_remote_code" in str(error) else None
            )
            message = f"The architecture in {self._source} is not supported: {reason or first_line(error)}"
            raise GroundvecError(message) from error

    def _ids(self, batch: int, length: int) -> Any:
        generator = torch.Generator().manual_seed(batch)
        return torch.randint(min(5, self.vocabulary - 1), self.vocabulary, (batch, length), generator=generator)

    def _states(self, ids: Any) -> list[np.ndarray]:
        with torch.no_grad():
            return [state.numpy() for state in self._module(ids)]

    def save(self, folder: Path) -> None:
        with self._explained():
            program = torch.onnx.export(
                self._module,
                (self._ids(2, 7),),
                input_names=["input_ids"],
                output_names=[output_name(layer) for layer in self.layers],
                dynamic_shapes=({0: "batch", 1: "length"},),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
            for node in program.model.graph.all_nodes():
                node.metadata_props.clear()  # stack traces, with this machine's paths in them
            onnx_ir.save(program.model, folder / MODEL_FILE, external_data=WEIGHTS_FILE)

    def check(self, folder: Path) -> None:
        with self._explained():
            self._compare(folder)

    def _compare(self, folder: Path) -> None:
        """Tracing can bake in the example's shape, so compare at others, the longest included."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(folder / MODEL_FILE, options, providers=["CPUExecutionProvider"])
        for shape in (3, 3), (5, min(12, self.max_length)), (1, self.max_length):
            ids = self._ids(*shape)
            exported = session.run(None, {"input_ids": ids.numpy()})
            for layer, (ours, theirs) in enumerate(zip(exported, self._states(ids), strict=True)):
                difference = _difference(ours, theirs) if ours.shape == theirs.shape else np.inf
                if not difference <= _TOLERANCE:
                    raise GroundvecError(
                        f"The export of {self._source} differs from PyTorch at layer {layer} by {difference:.2g} of a "
                        f"state, where rounding stays under {_TOLERANCE}, on a batch of shape {shape}. "
                        "This architecture is not supported."
                    )
