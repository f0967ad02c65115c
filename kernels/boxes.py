"""Non-maximum suppression."""

import numpy as np

from .compiling import cpu_kernel


@cpu_kernel
def suppress(boxes: np.ndarray, groups: np.ndarray, threshold: float, limit: int) -> np.ndarray:
    """The first `limit` of `boxes` (x1, y1, x2, y2; best first) that overlap no kept box of their own group.

    To overlap is to have an intersection over union strictly above `threshold`. Two empty boxes never do.
    """
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    kept = np.empty(limit, np.int64)
    count = 0
    for box in range(len(boxes)):
        if count == limit:
            break
        for other in kept[:count]:
            width = min(boxes[box, 2], boxes[other, 2]) - max(boxes[box, 0], boxes[other, 0])
            height = min(boxes[box, 3], boxes[other, 3]) - max(boxes[box, 1], boxes[other, 1])
            if groups[box] == groups[other] and width > 0 and height > 0:
                shared = width * height
                if shared / (areas[box] + areas[other] - shared) > threshold:
                    break
        else:
            kept[count] = box
            count += 1
    return kept[:count]
