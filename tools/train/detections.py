"""Decodes crowns from the crown network's output maps, with the same algorithm as the engine."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import nms

from augment import NODATA_GREY
from crown_net import STRIDE_PX, CrownNet
from labelled_images import GSD_M, FloatArray, compute_box_ious
from optimise import DEVICE

NMS_IOU = 0.3
MIN_MEMBER_IOU = 0.25
MIN_VOTING_IOU = 0.5


@dataclass
class Detections:
    """Boxes in descending order of score, and the maps that they came from."""

    boxes: FloatArray
    scores: FloatArray
    maps: FloatArray

    def get_cells_in_box(self, box: FloatArray) -> FloatArray:
        left, top, right, bottom = (box.clip(0) / STRIDE_PX).astype(int)
        return self.maps[:, top : bottom + 1, left : right + 1]

    def get_log_canopy_height(self, box: FloatArray) -> float:
        margin = 0.15 * (box[2:] - box[:2])
        return float(self.get_cells_in_box(box + np.concatenate([margin, -margin]))[6].max(initial=0))

    def get_predicted_boxes(self, box: FloatArray) -> FloatArray:
        cells = self.get_cells_in_box(box)
        corner = box[:2].clip(0) // STRIDE_PX
        centres = (np.indices(cells.shape[1:])[::-1] + corner[:, None, None] + 0.5) * STRIDE_PX
        return np.asarray(np.concatenate([centres - cells[2:4], centres + cells[4:6]]).reshape(4, -1).T, np.float32)

    def refine_box(self, box: FloatArray) -> FloatArray:
        predicted = self.get_predicted_boxes(box)
        votes = self.get_cells_in_box(box)[0].ravel() ** 2 * (
            compute_box_ious(predicted, box[None])[:, 0] > MIN_VOTING_IOU
        )
        return np.asarray(votes @ predicted / votes.sum(), np.float32)

    def compute_area_m2(self, box: FloatArray) -> float:
        cells = self.get_cells_in_box(box)
        is_overlapping = compute_box_ious(self.get_predicted_boxes(box), box[None])[:, 0] > MIN_MEMBER_IOU
        members = is_overlapping & (cells[1].ravel() >= cells[1].max(initial=0) / 2)
        return float(max(members.sum(), 1) * (STRIDE_PX * GSD_M) ** 2)


def to_batch_tensor(image: FloatArray) -> Tensor:
    """A height-width-channel image as a batch of one on the training device."""
    return torch.from_numpy(image).to(DEVICE).permute(2, 0, 1)[None]


def pad_to_stride(image: Tensor) -> Tensor:
    """Pad `image` with NODATA_GREY so that its sides are multiples of 32."""
    return functional.pad(image, (0, -image.shape[3] % 32, 0, -image.shape[2] % 32), value=NODATA_GREY)


@torch.inference_mode()
def detect_crowns(net: CrownNet, image: Tensor, threshold: float) -> Detections:
    height, width = image.shape[2:]
    maps = net(pad_to_stride(image))[0].cpu()
    peaks = (maps[0] == functional.max_pool2d(maps[:1], 3, 1, 1)[0]) & (maps[0] >= threshold)
    centres, box_distances, scores = (peaks.nonzero().flip(1) + 0.5) * STRIDE_PX, maps[2:6, peaks].T, maps[0, peaks]
    detections = Detections(
        torch.cat([centres - box_distances[:, :2], centres + box_distances[:, 2:]], 1).numpy(),
        scores.numpy(),
        maps.numpy(),
    )
    boxes = torch.from_numpy(
        np.array([detections.refine_box(box) for box in detections.boxes], np.float32).reshape(-1, 4)
    )
    kept_indices = nms(boxes, scores, NMS_IOU)
    clipped_boxes = boxes[kept_indices].numpy().clip(0, np.array([width, height] * 2, np.float32))
    return Detections(clipped_boxes, scores[kept_indices].numpy(), maps.numpy())
