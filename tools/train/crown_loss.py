"""The dense crown network's loss, and loss terms shared with the other networks."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from crown_net import CrownMaps
from crown_targets import Targets

BOUNDARY_BAND_CELLS = 3
# Crops with more crowns than this are down-weighted, so that dense plantations do not dominate the loss.
TYPICAL_CROWNS_PER_CROP = 20


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-3)


def compute_generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    """GIoU of boxes `a` and `b`, each given as the distances from one point to its four sides."""

    def compute_area(distances: Tensor) -> Tensor:
        return (distances[:, :1] + distances[:, 2:3]) * (distances[:, 1:2] + distances[:, 3:])

    intersection, hull = compute_area(torch.minimum(a, b)), compute_area(torch.maximum(a, b))
    union = compute_area(a) + compute_area(b) - intersection
    return intersection / union - (hull - union) / hull


def compute_canopy_height_loss(log_height: Tensor, height_m: Tensor) -> Tensor:
    """L1 loss on ln(height + 2 m). Cells with a negative `height_m` are unknown and ignored."""
    return 0.8 * compute_weighted_mean((log_height - (height_m.clamp(min=0) + 2).log()).abs(), height_m >= 0)


def compute_crown_loss(maps: CrownMaps, targets: Targets, boundary_weight: float) -> Tensor:
    crop_weight = (targets.box_weight.sum((1, 2, 3), keepdim=True) / TYPICAL_CROWNS_PER_CROP).clamp(min=1) ** -0.8
    targets = targets._replace(
        centre_weight=targets.centre_weight * crop_weight, box_weight=targets.box_weight * crop_weight
    )
    cross_entropy = functional.binary_cross_entropy_with_logits
    focal = cross_entropy(maps.centre, targets.centre, reduction="none") * (maps.centre.sigmoid() - targets.centre) ** 2
    centre_loss = (focal * targets.centre_weight).sum() / (targets.centre * targets.centre_weight).sum().clamp(min=100)
    mask_loss = compute_weighted_mean(cross_entropy(maps.crown, targets.crown, reduction="none"), targets.crown_weight)
    # The paper's DTWL: in a band along the outline, each error is weighted by its distance to the outline.
    band = targets.crown_weight * (targets.outline_distance <= BOUNDARY_BAND_CELLS)
    mask_loss += boundary_weight * compute_weighted_mean(
        (maps.crown.sigmoid() - targets.crown).abs() * targets.outline_distance, band
    )
    box_loss = compute_weighted_mean(
        1 - compute_generalised_iou(maps.box_distances, targets.box_distances), targets.box_weight
    )
    return 6 * centre_loss + mask_loss + 2 * box_loss + compute_canopy_height_loss(maps.log_height, targets.height_m)
