"""The labelled image sets on disk. Only `train` images are ever loaded."""

from __future__ import annotations

import json
import logging
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

PixelArray = NDArray[np.uint8]
FloatArray = NDArray[np.float32]
JsonRecord = dict[str, Any]

GSD_M = 0.1
VALIDATION_FRACTION = 0.14

# NEON writes its nodata value in a form that tifffile warns of on every read.
logging.getLogger("tifffile").setLevel(logging.ERROR)


@dataclass
class LabelledImage:
    """One image with its label file."""

    name: str
    directory: Path
    label: JsonRecord

    @property
    def path(self) -> Path:
        return self.directory / str(self.label["image"])

    @property
    def boxes(self) -> FloatArray:
        crowns = self.label["crowns"] or []
        return np.array([crown["bbox"] for crown in crowns], np.float32).reshape(-1, 4)

    @property
    def is_synthetic(self) -> bool:
        return bool(self.label.get("synthetic"))

    @property
    def is_exhaustive(self) -> bool:
        """Whether every crown in the image is labelled, so that all other pixels are background."""
        return bool(self.label["exhaustive"] and self.label["crowns"] is not None)

    @property
    def zoom(self) -> float:
        """Scale factor from image pixels to model pixels."""
        return float(self.label["gsd_m"] / GSD_M)

    @property
    def is_validation(self) -> bool:
        """Whether this plot is held out for validation. All years of a plot are in the same split."""
        is_small = self.label["width"] * self.label["height"] * self.zoom**2 <= 520**2 and not self.is_synthetic
        return bool(
            is_small and zlib.crc32(self.label.get("plot", self.name).encode()) % 100 < 100 * VALIDATION_FRACTION
        )

    def read_pixels(self) -> PixelArray:
        if self.path.suffix == ".tif":
            return np.ascontiguousarray(tifffile.imread(self.path)[..., :3]).astype(np.uint8)
        return np.array(Image.open(self.path).convert("RGB"))

    def read_at_model_scale(self) -> PixelArray:
        return np.asarray(cv2.resize(self.read_pixels(), None, None, self.zoom, self.zoom, cv2.INTER_AREA), np.uint8)

    def read_instances(self, mask_directory: Path) -> NDArray[np.uint16]:
        """A 1-based crown index per pixel, from the outlines, or from the masks of `outline_boxes.py`."""
        crowns = self.label["crowns"] or []
        if any("polygon" not in crown for crown in crowns):
            return np.array(Image.open(mask_directory / f"{self.name}.png"), np.uint16)
        instances = np.zeros((self.label["height"], self.label["width"]), np.uint16)
        for index in np.argsort(-(self.boxes[:, 2:] - self.boxes[:, :2]).prod(1)):
            # Four fractional bits, counted from pixel centres.
            ring = (16 * (np.reshape(crowns[index]["polygon"], (-1, 2)) - 0.5)).astype(np.int32)
            cv2.fillPoly(instances, [ring], int(index) + 1, shift=4)
        return instances

    def read_canopy_heights_m(self) -> FloatArray | None:
        """LiDAR canopy height on the image's pixel grid, negative for nodata."""
        if not self.label.get("chm"):
            return None
        with tifffile.TiffFile(self.directory / self.label["chm"]) as file:
            heights = np.nan_to_num(file.asarray().astype(np.float32), nan=-1)
            tags = file.geotiff_metadata or {}
        step_x, step_y = tags["ModelPixelScale"][:2]
        left, top = tags["ModelTiepoint"][3:5]
        x0, dx, _, y0, _, dy = self.label["geotransform"]
        raster_from_image = np.array(
            [
                [dx / step_x, 0, (x0 + dx / 2 - left) / step_x - 0.5],
                [0, -dy / step_y, (top - y0 - dy / 2) / step_y - 0.5],
            ]
        )
        size = (self.label["width"], self.label["height"])
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpAffine(heights, raster_from_image, size, flags=flags, borderValue=-1), np.float32)


def load_training_images(dataset_directories: list[Path]) -> list[LabelledImage]:
    images = []
    for directory in dataset_directories:
        paths = sorted((directory / "labels").glob("*.json"))
        if not paths:
            raise SystemExit(f"{directory} contains no labels/*.json")
        images += [
            LabelledImage(f"{directory.name}-{path.stem}", directory, json.loads(path.read_text())) for path in paths
        ]
    return [image for image in images if image.label["split"] == "train"]


def compute_box_ious(a: FloatArray, b: FloatArray) -> FloatArray:
    """The intersection over union of every box of `a` with every box of `b`."""
    intersection = (np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])).clip(0).prod(-1)
    area_a, area_b = (a[:, 2:] - a[:, :2]).prod(-1), (b[:, 2:] - b[:, :2]).prod(-1)
    return np.asarray(intersection / (area_a[:, None] + area_b - intersection + 1e-6), np.float32)
