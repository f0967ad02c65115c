"""Spreads work over a Ray cluster. Ray does the scheduling and the retries; results come back in order."""

import logging
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar
from unittest import mock

from ...choices import DeviceName
from ...errors import GroundvecError, first_line
from .choosing import gpu_count
from .machine import usable_cores

T = TypeVar("T")
R = TypeVar("R")
_MOST_THREADS = 8  # a worker holds a copy of the model, so on large nodes it takes several cores
_LOCAL_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, what makes Ray listen on loopback alone
}


class Cluster:
    def __init__(self, ray: Any, device: DeviceName) -> None:
        self._ray = ray
        resources = ray.cluster_resources()
        gpus, cores = int(resources.get("GPU", 0)), int(resources.get("CPU", 1))
        if device == "cuda" and not gpus:
            raise GroundvecError("--device cuda needs a GPU, and the Ray cluster has none.")
        self.device: DeviceName = "cuda" if gpus and device != "cpu" else "cpu"
        smallest = min(
            int(node["Resources"].get("CPU", 0)) or _MOST_THREADS * 2 for node in ray.nodes() if node["Alive"]
        )
        self.threads = 1 if self.device == "cuda" else max(1, min(_MOST_THREADS, smallest // 2))
        self.workers = gpus if self.device == "cuda" else max(1, cores // self.threads)
        self.description = f"{self.device} ({self.workers} Ray workers)"

    def map(
        self, function: Callable[[Any, T], R], shared: object, items: Iterable[T]
    ) -> Generator[R | None, None, None]:
        """`function(shared, item)` for each item. While waiting it yields None, so the caller can save and stop."""
        ray = self._ray
        # max_calls=0 keeps a GPU worker, and the model that it has loaded, from one task to the next.
        options = {"num_cpus": self.threads, "num_gpus": int(self.device == "cuda"), "max_retries": 5, "max_calls": 0}
        task, common, items = ray.remote(**options)(function), ray.put(shared), iter(items)
        pending: deque[Any] = deque()
        try:
            while True:
                pending.extend(
                    task.remote(common, item)
                    for _, item in zip(range(2 * self.workers - len(pending)), items, strict=False)
                )
                if not pending:
                    return
                yield ray.get(pending.popleft()) if ray.wait([pending[0]], timeout=0.5)[0] else None
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), GroundvecError):
                raise cause from None
            raise GroundvecError(f"A Ray task failed for good: {first_line(cause or error)}") from error
        finally:
            for reference in pending:
                ray.cancel(reference)


@contextmanager
def _connected(ray: Any, address: str | None) -> Iterator[None]:
    options: dict[str, Any] = {"address": address or "local", "logging_level": logging.ERROR, "log_to_driver": False}
    with ExitStack() as stack:
        if not address:
            options |= {"include_dashboard": False, "num_cpus": usable_cores(), "num_gpus": gpu_count()}
            # Even with the dashboard and statistics off, this process starts and probes cloud metadata addresses.
            stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
        try:
            ray.init(**options)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise GroundvecError(f"Could not reach Ray at {options['address']}: {first_line(error)}") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def open_cluster(ray_option: bool | str, device: DeviceName) -> Iterator[Cluster | None]:
    """No cluster for False, a local one for True, or the one at an address. A running connection is used as it is."""
    if not ray_option:
        yield None
        return
    address = ray_option if isinstance(ray_option, str) else None
    with (
        mock.patch.dict(os.environ, {"RAY_USAGE_STATS_ENABLED": "0"} if address else _LOCAL_SETTINGS),
        ExitStack() as stack,
    ):
        try:
            import ray
        except ImportError as error:
            raise GroundvecError('--ray needs the `ray` extra: pip install ".[ray]"') from error
        if not ray.is_initialized():
            stack.enter_context(_connected(ray, address))
        yield Cluster(ray, device)
