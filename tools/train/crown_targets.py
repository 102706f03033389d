"""Training targets for each cell of a crop, computed on the training device."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from crown_net import STRIDE_PX
from crown_samples import CELL_CENTRES, Crop

# A crown clipped to less than this fraction of its box, or to a side under MIN_SIDE_PX, is ignored by the loss.
MIN_VISIBLE_FRACTION = 0.3
MIN_SIDE_PX = 6
# Cells whose centre target exceeds this predict that box, regardless of the mask.
CORE_THRESHOLD = 0.4


class Batch(NamedTuple):
    """Crops as tensors. `cells` holds each cell's 1-based crown index, cover, height and distance to an outline."""

    pixels: Tensor
    boxes: Tensor
    cells: Tensor
    is_exhaustive: Tensor


class Targets(NamedTuple):
    """Each output with its weight, and the cell's distance to an outline. A negative height is unknown."""

    centre: Tensor
    centre_weight: Tensor
    crown: Tensor
    crown_weight: Tensor
    box_distances: Tensor
    box_weight: Tensor
    height_m: Tensor
    outline_distance: Tensor


def collate_crops(crops: list[Crop]) -> Batch:
    def build_cell_channels(crop: Crop) -> Tensor:
        crown_index = crop.instances[CELL_CENTRES]
        cover = cv2.resize((crop.instances > 0).astype(np.float32), crown_index.shape, interpolation=cv2.INTER_AREA)
        outline_distance = sum(
            cv2.distanceTransform(side.astype(np.uint8), cv2.DIST_L2, 3) for side in (crown_index > 0, crown_index == 0)
        )
        return torch.from_numpy(
            np.stack([crown_index, cover, crop.height_m[CELL_CENTRES], np.clip(outline_distance, 0, 99)])
        )

    # Index 0 is an empty box, for background cells.
    boxes = [torch.cat([torch.zeros(1, 4), torch.from_numpy(crop.boxes)]) for crop in crops]
    return Batch(
        torch.from_numpy(np.stack([crop.pixels for crop in crops])),
        pad_sequence(boxes, batch_first=True),
        torch.stack([build_cell_channels(crop) for crop in crops]),
        torch.tensor([float(crop.is_exhaustive) for crop in crops])[:, None, None, None],
    )


def compute_size_weight(area_px: Tensor) -> Tensor:
    """Weight per cell, which falls with `area_px` so that small and large crowns contribute about equally."""
    return (40**2 / area_px.clamp(min=1)).pow(0.6).clamp(0.2, 3)


def compute_targets(batch: Batch) -> Targets:
    crown_index, cover, height_m, outline_distance = batch.cells.split(1, 1)
    boxes = batch.boxes.clamp(0, batch.pixels.shape[1])
    min_corner, max_corner = boxes[..., :2, None], boxes[..., 2:, None]
    sides = max_corner - min_corner
    areas, unclipped_areas = sides.prod(2)[..., 0], (batch.boxes[..., 2:] - batch.boxes[..., :2]).prod(2)
    is_trainable = (areas >= MIN_VISIBLE_FRACTION * unclipped_areas) & (sides.amin((2, 3)) >= MIN_SIDE_PX)

    # A box's indicator and its Gaussian are both separable in x and y.
    positions = (torch.arange(crown_index.shape[2], device=crown_index.device) + 0.5) * STRIDE_PX
    is_within = (positions > min_corner) & (positions < max_corner)
    axis_gaussians = (
        -(((positions - (min_corner + max_corner) / 2) / (sides / 5).clamp(min=3)) ** 2) / 2
    ).exp() * is_within
    gaussians = (axis_gaussians[:, :, 0] * is_trainable[..., None])[:, :, None] * axis_gaussians[:, :, 1, :, None]
    centre, nearest = gaussians.max(1, keepdim=True)

    def rasterise_boxes(is_selected: Tensor) -> Tensor:
        return (is_within[:, :, 1] * is_selected[..., None]).mT.float().bmm(is_within[:, :, 0].float())[:, None] > 0

    def gather_by_box(values: Tensor, index: Tensor) -> Tensor:
        return values.gather(1, index.flatten(1)).view_as(index)

    is_ignored = rasterise_boxes(~is_trainable) & (centre < CORE_THRESHOLD)
    centre_weight = (
        torch.where(centre > 0, compute_size_weight(gather_by_box(areas, nearest)), batch.is_exhaustive) * ~is_ignored
    )
    crown_weight = torch.maximum(rasterise_boxes(areas > 0), batch.is_exhaustive)

    assigned_box = torch.where(centre > CORE_THRESHOLD, nearest, crown_index.long())
    left, top, right, bottom = (gather_by_box(side, assigned_box) for side in boxes.unbind(2))
    xs, ys = positions, positions[:, None]
    gaussian = gaussians.gather(1, assigned_box)
    cell_weight = (gaussian + 0.2) * (gaussian > 0)
    totals = torch.zeros_like(areas).scatter_add(1, assigned_box.flatten(1), cell_weight.flatten(1))
    box_distances = torch.cat([xs - left, ys - top, right - xs, bottom - ys], 1).clamp(min=0.5)
    box_weight = cell_weight / gather_by_box(totals, assigned_box).clamp(min=0.2)
    return Targets(centre, centre_weight, cover, crown_weight, box_distances, box_weight, height_m, outline_distance)
