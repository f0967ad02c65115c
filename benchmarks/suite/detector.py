"""The region detector, with random weights, beside the same network in eager PyTorch."""

import json
from timeit import timeit

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import groundvec
from groundvec.kernels.cpu import pool_regions
from groundvec.toolkit.images.detection.detector import Detector, network_input
from groundvec.toolkit.images.detection.selection import map_cells
from groundvec.toolkit.runtime.choosing import open_device
from groundvec.toolkit.runtime.hardware import Hardware


class Eager:
    """The convolutions alone, with batch norm folded in: the peer gets its proposals and their pooling for free."""

    def __init__(self, weights, device):
        self.tensors = {name: torch.from_numpy(weights.read(name)).to(device) for name in weights.index}

    def conv(self, x, name, stride=1, dilation=1):
        weight = self.tensors[f"{name}.weight"]
        return functional.conv2d(
            x, weight, self.tensors[f"{name}.bias"], stride, weight.shape[-1] // 2 * dilation, dilation
        )

    def stage(self, x, name, blocks, stride=1, dilation=1):
        for block in range(blocks):
            y = self.conv(x, f"{name}.{block}.conv1", 1 if block else stride).relu_()
            y = self.conv(self.conv(y, f"{name}.{block}.conv2", dilation=dilation).relu_(), f"{name}.{block}.conv3")
            x = y.add_(x if block else self.conv(x, f"{name}.0.shortcut", stride)).relu_()
        return x

    @torch.no_grad()
    def features(self, pixels, pooled):
        x = functional.max_pool2d(self.conv(pixels, "backbone.stem.conv1", 2).relu_(), 3, 2, ceil_mode=True)
        x = self.stage(self.stage(self.stage(x, "backbone.res2", 3), "backbone.res3", 4, 2), "backbone.res4", 23, 2)
        self.conv(x, "proposal_generator.rpn_head.conv")
        features = [self.stage(chunk, "roi_heads.res5", 3, dilation=2).mean((2, 3)) for chunk in pooled.split(32)]
        return torch.cat(features)


def against_pytorch(bench):
    (settings := bench.folder / "detector").mkdir()
    small = {"input": {"min_size_test": 64}, "rpn": {"post_nms_topk_test": 4}}
    (settings / "config.yaml").write_text(json.dumps(small if bench.size == "tiny" else {}))
    folder, device = (
        groundvec.export_model("detector", checkpoint=settings, random_weights=True),
        open_device(Hardware(bench.device)),
    )
    detector = Detector(folder, device)
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)).resize((640, 480))
    pixels, warm_up = network_input(photo, detector.exported.settings), bench.size != "quick"
    seconds, found = bench.time("groundvec fp32, one 640 × 480 photo", lambda: detector.detect(pixels), warm_up=warm_up)
    pooled = np.empty((len(found.proposals), found.res4.shape[0], 14, 14), np.float32)
    pool_regions(device.fetch(found.res4), cells := map_cells(found.proposals), pooled)
    torch.backends.cudnn.allow_tf32 = False
    eager, tensors = (
        Eager(detector.exported.weights, bench.device),
        [torch.from_numpy(a).to(bench.device) for a in (pixels, pooled)],
    )
    slow, features = bench.time(
        "eager PyTorch fp32, convolutions only", lambda: eager.features(*tensors).cpu().numpy(), warm_up=warm_up
    )
    bench.same_vectors("eager PyTorch", found.proposal_features, features)
    bench.figure("speed against eager PyTorch (or meet the next)", slow / seconds, "×", at_least=1.3)
    with FlopCounterMode(display=False) as counter, torch.device("meta"):
        eager.tensors = {name: torch.empty(tensor.shape) for name, tensor in eager.tensors.items()}
        eager.features(torch.empty(pixels.shape), torch.empty(len(np.unique(cells, axis=0)), *pooled.shape[1:]))
    bench.share_of_peak(counter.get_total_flops(), lambda: timeit(lambda: detector.detect(pixels), number=1))
    if bench.device == "cuda":
        half = Detector(folder, device, "fp16")
        seconds, rough = bench.time("groundvec fp16", lambda: half.detect(pixels), warm_up=True)
        bench.figure("fp16", 1 / seconds, "images/s", at_least=100)
        distances = np.abs(found.selection.boxes[:, None] - rough.selection.boxes).max(axis=2).min(axis=1)
        bench.figure("share of fp32's regions that fp16 finds within 2 pixels", np.mean(distances <= 2))
