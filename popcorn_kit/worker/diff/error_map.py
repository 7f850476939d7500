"""Reducing a mask of wrong elements to a small two-dimensional grid."""

import torch
from torch.nn import functional

from popcorn_kit.model.difference import ErrorMap

_MAX_SIDE = 256


def error_map(mask: torch.Tensor) -> ErrorMap:
    if mask.dim() == 1:
        width = 1 << (len(mask).bit_length() // 2)
        plane = functional.pad(mask, (0, -len(mask) % width)).view(-1, width).float()
        caption = f"{len(mask):,} elements, {width} to a row"
    else:
        planes = mask.view(-1, *mask.shape[-2:])
        plane = planes.sum(0, dtype=torch.float32) / len(planes)
        caption = "{} × {} elements".format(*plane.shape)
        if len(planes) > 1:
            caption = f"the last two axes ({caption}), all {len(planes):,} planes overlaid"
    rows, columns = plane.shape
    row_step = columns if mask.dim() == 1 else 1
    cell = [-(-side // _MAX_SIDE) for side in (rows, columns)]
    cells = functional.avg_pool2d(plane[None], cell, ceil_mode=True)[0]
    return ErrorMap(tuple(map(tuple, cells.tolist())), (rows, columns), caption, row_step)
