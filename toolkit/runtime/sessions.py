"""ONNX Runtime sessions that run where they are told to, or fail."""

from pathlib import Path
from typing import Any

import onnxruntime

from ...errors import GroundvecError
from ...export.builder import Graph

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_HEAVY_OPERATORS = {"MatMul", "FusedMatMul", "Gemm", "Conv", "Attention", "Softmax", "LayerNormalization"}

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)  # its errors also come as exceptions, which become our messages


def _options(graph: Graph, threads: int, trace: Path | None) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads  # the default ignores the affinity mask
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # shapes rarely repeat
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(graph.folder))
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if trace:
        options.enable_profiling, options.profile_file_prefix = True, str(trace)
    return options


def cpu_session(graph: Graph, threads: int, trace: Path | None = None) -> Any:
    options = _options(graph, threads, trace)
    slower = ["SkipLayerNormFusion", "BiasGeluFusion"]
    return onnxruntime.InferenceSession(graph.model, options, [CPU], enable_fallback=0, disabled_optimizers=slower)


def cuda_session(graph: Graph, stream: int, trace: Path | None = None) -> Any:
    """Closes the three silent routes to the CPU: a provider that fails to load, stray nodes, and Python's retry."""
    options = _options(graph, 1, trace)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if not graph.shapes_on_cpu:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    provider = {
        "user_compute_stream": str(stream),
        "use_tf32": str(int(graph.is_half)),  # off, it also bars tensor cores from fp16 convolutions
        "sdpa_kernel": "19",  # not cuDNN's attention, which builds a plan for every new shape
        "cudnn_conv_algo_search": "HEURISTIC",
    }
    session = onnxruntime.InferenceSession(graph.model, options, [(CUDA, provider)], enable_fallback=0)
    if CUDA not in session.get_providers():
        raise GroundvecError("ONNX Runtime could not load its CUDA provider")
    if stray := _HEAVY_OPERATORS.intersection(nodes_on_cpu(session)):
        raise GroundvecError(f"ONNX Runtime has no CUDA kernel for this model's {', '.join(stray)}. Use --device cpu.")
    return session


def nodes_on_cpu(session: Any) -> list[str]:
    parts = session.get_provider_graph_assignment_info()
    return [node.op_type for part in parts if part.ep_name == CPU for node in part.get_nodes()]
