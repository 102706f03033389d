"""TPRN's samples: the crown network's own detections, each matched to its measurements."""

from __future__ import annotations

import zlib
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import roi_align

from augment import NODATA_GREY, augment_colours, to_float_image
from branching import BRANCHING_VALUE_COUNT, encode_branching
from crown_net import CrownNet
from detections import detect_crowns, to_batch_tensor
from labelled_images import FloatArray, JsonRecord, LabelledImage, compute_box_ious
from tprn import CROP_PX

CROP_WIDTHS = 1.5
MATCH_IOU = 0.4
MAX_CROWNS_PER_IMAGE = 80
CLASS_NAMES = ["conifer", "broadleaf", "dead"]
# Height rasters read higher than field measurements; the training target lies between the two.
RASTER_HEIGHT_BIAS_M = 0.7
# A stem shorter than this fraction of the canopy height above it is under another tree's crown.
MIN_CANOPY_HEIGHT_FRACTION = 0.55
CONIFER_CODES = (
    *("ABBA", "ABCO", "ABGR", "ABIES", "ABLA", "ABLO", "ABMA", "CADE27", "JUVI", "LALA", "PIAB", "PICEA", "PICO"),
    *("PIEC2", "PIEL", "PIGL", "PIJE", "PILA", "PIMA", "PINUS", "PIPA2", "PIPO", "PIRE", "PIRI", "PIRU", "PISA2"),
    *("PIST", "PITA", "PSME", "THPL", "TSCA", "TSHE"),
)


class Samples(NamedTuple):
    """Byte crops, scalar features, height and DBH (0 if unknown), classes (-1 if unknown), branching, species hash."""

    crops: Tensor
    scalar_features: Tensor
    sizes: Tensor
    classes: Tensor
    branching: Tensor
    species: Tensor


def concatenate_samples(parts: list[Samples]) -> Samples:
    return Samples(*(torch.cat(column) for column in zip(*parts, strict=True)))


def get_class_index(tree: JsonRecord) -> int:
    if "dead" in (tree.get("status") or "").lower():
        return CLASS_NAMES.index("dead")
    if "group" in tree:
        return CLASS_NAMES.index(tree["group"] if tree["group"] in CLASS_NAMES else "broadleaf")
    return int(not tree["species"].startswith(CONIFER_CODES)) if tree.get("species") else -1


def match_measurements(image: LabelledImage, boxes: FloatArray) -> list[JsonRecord]:
    """For each box, the labelled crown that it matches, else the thickest stem in it, with the raster's height."""
    trees: list[JsonRecord] = [{} for _ in boxes]
    if len(image.boxes) and len(boxes):
        ious = compute_box_ious(boxes, image.boxes)
        trees = [dict(image.label["crowns"][row.argmax()]) if row.max() >= MATCH_IOU else {} for row in ious]
    heights = None if image.is_synthetic else image.read_canopy_heights_m()
    for tree, (x0, y0, x1, y1) in zip(trees, boxes, strict=True):
        if heights is not None:
            margin_x, margin_y = 0.15 * (x1 - x0), 0.15 * (y1 - y0)
            central_heights = heights[
                int(y0 + margin_y) : int(y1 - margin_y) + 1, int(x0 + margin_x) : int(x1 - margin_x) + 1
            ]
            tree["chm_height_m"] = float(central_heights.max(initial=0))
    for stem in sorted(image.label.get("stems") or [], key=lambda stem: -stem["dbh_cm"]):
        point = np.array([stem["x"], stem["y"]], np.float32)
        containing_boxes = np.flatnonzero(((boxes[:, :2] <= point) & (point <= boxes[:, 2:])).all(1))
        for index in sorted(
            containing_boxes, key=lambda box: np.abs(boxes[box, :2] + boxes[box, 2:] - 2 * point).sum()
        ):
            min_height_m = MIN_CANOPY_HEIGHT_FRACTION * trees[index].get("chm_height_m", 0)
            if not trees[index].get("dbh_cm") and (stem.get("height_m") or min_height_m) >= min_height_m:
                trees[index] |= stem
                break
    return trees


def get_sizes(tree: JsonRecord) -> list[float]:
    raster_m = tree.get("chm_height_m") or 0
    return [tree.get("height_m") or (raster_m - RASTER_HEIGHT_BIAS_M if raster_m > 2.5 else 0), tree.get("dbh_cm") or 0]


def extract_samples(image: LabelledImage, net: CrownNet, threshold: float, rng: np.random.Generator | None) -> Samples:
    """If `rng` is given, colour augmentation is applied to the image first."""
    pixels = image.read_at_model_scale()
    image_tensor = to_batch_tensor(augment_colours(pixels, rng) if rng else to_float_image(pixels))
    detections = detect_crowns(net, image_tensor, threshold)
    trees = match_measurements(image, detections.boxes / image.zoom)
    measured_indices = np.flatnonzero([any(get_sizes(tree)) for tree in trees])
    if rng:
        measured_indices = rng.permutation(measured_indices)[:MAX_CROWNS_PER_IMAGE]
    boxes = detections.boxes[measured_indices]
    centres, half_sizes = (
        (boxes[:, :2] + boxes[:, 2:]) / 2,
        CROP_WIDTHS * (boxes[:, 2:] - boxes[:, :2]).max(1)[:, None] / 2,
    )
    squares = torch.from_numpy(np.concatenate([centres - half_sizes, centres + half_sizes], 1)).to(image_tensor)
    crops = roi_align(image_tensor - NODATA_GREY, [squares], CROP_PX, sampling_ratio=2, aligned=True) + NODATA_GREY
    scalar_features = [
        [np.log(detections.compute_area_m2(box)), detections.get_log_canopy_height(box), 0, 0] for box in boxes
    ]
    return Samples(
        (255 * crops).round().byte(),
        image_tensor.new_tensor(scalar_features).reshape(-1, 4),
        image_tensor.new_tensor([get_sizes(trees[index]) for index in measured_indices]).reshape(-1, 2),
        image_tensor.new_tensor([get_class_index(trees[index]) for index in measured_indices]).long(),
        image_tensor.new_tensor([encode_branching(trees[index]) for index in measured_indices]).reshape(
            -1, BRANCHING_VALUE_COUNT
        ),
        image_tensor.new_tensor(
            [zlib.crc32(str(trees[index].get("species")).encode()) for index in measured_indices], dtype=torch.long
        ),
    )
