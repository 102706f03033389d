"""Random training crops for the crown network."""

from __future__ import annotations

from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from augment import NODATA_GREY, augment_colours
from crown_net import STRIDE_PX
from labelled_images import GSD_M, FloatArray, LabelledImage, PixelArray

# Maximum extent of a crop beyond the image's edge, so that training includes nodata borders.
OVERHANG_PX = 24
# Half of the crops are near their true scale. The others simulate crowns smaller or larger than any labelled.
NEAR_LOG_ZOOM, FAR_LOG_ZOOM = (-0.2, 0.2), (-0.5, 0.7)
# Zooming a crop by a factor scales its heights by that factor to this power.
HEIGHT_EXPONENT = 0.5
CELL_CENTRES = np.s_[STRIDE_PX // 2 :: STRIDE_PX, STRIDE_PX // 2 :: STRIDE_PX]


class Crop(NamedTuple):
    """An image, the boxes that intersect it, a 1-based crown index per pixel, and the canopy height or -1."""

    pixels: PixelArray
    boxes: FloatArray
    instances: NDArray[np.uint16]
    is_exhaustive: bool
    height_m: FloatArray


class CrownSamples:
    """Holds images in memory and samples augmented crops from them."""

    def __init__(self, images: list[LabelledImage], mask_directory: Path, crop_px: int) -> None:
        def load_arrays(image: LabelledImage) -> tuple[PixelArray, FloatArray, NDArray[np.uint16], FloatArray | None]:
            return image.read_pixels(), image.boxes, image.read_instances(mask_directory), image.read_canopy_heights_m()

        self.images, self.crop_px = images, crop_px
        with ThreadPoolExecutor() as executor:
            self.loaded = list(executor.map(load_arrays, images))
        weights = np.array([1 if image.is_synthetic else (len(image.boxes) + 4) ** 0.6 for image in images])
        self.probabilities = weights / weights.sum()

    def sample_crop(self, rng: np.random.Generator) -> Crop:
        index, side = rng.choice(len(self.images), p=self.probabilities), self.crop_px
        pixels, boxes, instances, heights = self.loaded[index]
        size = np.array(pixels.shape[1::-1])
        zoom = rng.uniform(*(NEAR_LOG_ZOOM if rng.random() < 0.5 else FAR_LOG_ZOOM))
        zoom *= 0.6 if self.images[index].is_synthetic else 1
        scale = self.images[index].label["gsd_m"] / GSD_M * np.exp(zoom + rng.uniform(-0.08, 0.08, 2))
        max_offset = np.abs(size - side / scale) / 2 + OVERHANG_PX
        centre = size / 2 + rng.uniform(-max_offset, max_offset)
        linear = np.diag(scale * rng.choice([-1, 1], 2))[rng.permutation(2)]
        shift = side / 2 - linear @ centre
        # OpenCV counts from pixel centres, the labels from pixel corners.
        crop_from_image = np.column_stack([linear, shift + linear.sum(1) / 2 - 0.5])

        def warp_plane(
            plane: NDArray[Any], flags: int, border: int = cv2.BORDER_CONSTANT, fill: float = 0
        ) -> NDArray[Any]:
            return cv2.warpAffine(plane, crop_from_image, (side, side), None, flags, border, fill)

        interpolation = cv2.INTER_CUBIC if rng.random() < 0.6 else cv2.INTER_LINEAR
        image = cv2.convertScaleAbs(
            augment_colours(warp_plane(pixels, interpolation, cv2.BORDER_REFLECT), rng), alpha=255
        )
        cv2.copyTo(
            np.full_like(image, round(255 * NODATA_GREY)),
            1 - warp_plane(np.ones(size[::-1], np.uint8), cv2.INTER_NEAREST),
            image,
        )
        corners = boxes.reshape(-1, 2, 2) @ linear.T + shift
        boxes = np.concatenate([corners.min(1), corners.max(1)], 1).astype(np.float32)
        is_visible = (boxes[:, 2:] > 0).all(1) & (boxes[:, :2] < side).all(1)
        renumbered = np.concatenate([[0], is_visible.cumsum() * is_visible]).astype(np.uint16)
        height_m = np.full((side, side), -1, np.float32)
        if heights is not None:
            height_m = warp_plane(heights, cv2.INTER_NEAREST, fill=-1) * np.float32(np.exp(HEIGHT_EXPONENT * zoom))
        instances, is_exhaustive = (
            renumbered.take(warp_plane(instances, cv2.INTER_NEAREST)),
            self.images[index].is_exhaustive,
        )
        return Crop(np.asarray(image, np.uint8), boxes[is_visible], instances, is_exhaustive, height_m)


def create_batch_sources(images: list[LabelledImage], options: Namespace) -> list[CrownSamples]:
    """The sampler for each batch index: partly labelled images, then fully labelled ones, then synthetic ones."""
    label_kinds = [(False, False), (False, True), (True, True)]
    groups = [[image for image in images if (image.is_synthetic, image.is_exhaustive) == kind] for kind in label_kinds]
    real_fractions = np.array([options.partial_share * bool(groups[0]), (1 - options.partial_share) * bool(groups[1])])
    synthetic_fraction = options.synthetic_share if groups[2] and real_fractions.any() else bool(groups[2])
    fractions = [*((1 - synthetic_fraction) * real_fractions / max(real_fractions.sum(), 1e-9)), synthetic_fraction]
    sources = []
    for group, count in zip(groups, np.diff((options.batch * np.cumsum([0, *fractions])).round()), strict=True):
        sources += [CrownSamples(group, options.work / "masks", options.crop)] * int(count) if count else []
    return sources
