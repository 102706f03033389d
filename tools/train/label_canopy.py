"""Self-training: write a copy of a set that has height rasters and no crowns, with model-labelled crowns.

The crown network scores low in a closed canopy, which few labelled images show. Low-score detections are kept
wherever the raster shows a tree, each outlined as the ellipse in its box.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np

from augment import to_float_image
from crown_net import CrownNet
from detections import detect_crowns, to_batch_tensor
from export import load_onnx_weights
from labelled_images import FloatArray, JsonRecord, load_training_images
from optimise import DEVICE

MIN_SCORE = 0.3
MIN_TREE_HEIGHT_M = 3.0
UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(16) / 16).view(float).reshape(-1, 2)


def create_crown_label(box: FloatArray) -> JsonRecord:
    ellipse = (box[:2] + box[2:]) / 2 + UNIT_CIRCLE * (box[2:] - box[:2]) / 2
    return {"bbox": box.tolist(), "polygon": ellipse.round(1).tolist()}


def is_tree(box: FloatArray, heights_m: FloatArray) -> bool:
    margin = 0.2 * (box[2:] - box[:2])
    left, top, right, bottom = (box + np.concatenate([margin, -margin])).astype(int)
    central_heights_m = heights_m[top : bottom + 1, left : right + 1]
    return bool(central_heights_m.size and np.median(central_heights_m) >= MIN_TREE_HEIGHT_M)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a directory with labels/, images/ and chm/")
    parser.add_argument(
        "--start", type=Path, required=True, help="the directory of the model that generates the labels"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, help="the set to write, which links to its images")
    options = parser.parse_args()
    net = CrownNet().eval()
    load_onnx_weights(net, options.start / "crowns.onnx")
    net.to(DEVICE)
    (options.output / "labels").mkdir(parents=True, exist_ok=True)
    for image in load_training_images([options.set.resolve()]):
        heights_m = image.read_canopy_heights_m()
        if heights_m is None or image.is_validation or len(image.boxes):
            continue
        boxes = (
            detect_crowns(net, to_batch_tensor(to_float_image(image.read_at_model_scale())), MIN_SCORE).boxes
            / image.zoom
        )
        crowns = [create_crown_label(box) for box in boxes if is_tree(box, heights_m)]
        files = {"image": str(image.path), "chm": str(image.directory / image.label["chm"])}
        label = image.label | files | {"crowns": crowns, "exhaustive": False}
        (options.output / "labels" / f"{image.name}.json").write_text(json.dumps(label))


if __name__ == "__main__":
    main()
