"""Train the crown segmentation network, choose its score threshold on validation plots, and export it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from crown_loss import compute_crown_loss
from crown_net import CrownNet
from crown_samples import CrownSamples, create_batch_sources
from crown_targets import Batch, collate_crops, compute_targets
from detections import NMS_IOU, detect_crowns
from export import export_onnx, load_onnx_weights
from labelled_images import GSD_M, FloatArray, load_training_images
from optimise import DEVICE, train_network
from options import create_crown_parser
from threshold import MIN_THRESHOLD, find_best_threshold


class BatchDataset(Dataset[Batch]):
    """The batch of each step, with one crop from each of `sources`."""

    def __init__(self, sources: list[CrownSamples]) -> None:
        self.sources = sources

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng(step)
        return collate_crops([source.sample_crop(rng) for source in self.sources])


def export_crown_net(net: CrownNet, name: str, threshold: float, models_directory: Path) -> None:
    export_onnx(
        net,
        {"image": torch.zeros(1, 3, 64, 64)},
        {"image": {2: "height", 3: "width"}, "output": {2: "rows", 3: "cols"}},
        {"name": name, "gsd_m": GSD_M, "score_threshold": threshold, "rival_iou": NMS_IOU},
        models_directory / "crowns.onnx",
    )


def main() -> None:
    options = create_crown_parser(__doc__, learning_rate=1.5e-3).parse_args()
    cv2.setNumThreads(0)
    torch.backends.cudnn.benchmark = True

    images = load_training_images(options.sets)
    validation = [image for image in images if image.is_validation and image.is_exhaustive]
    usable_images = [image for image in images if len(image.boxes) or image.label.get("chm")]
    sources = create_batch_sources([image for image in usable_images if not image.is_validation], options)

    torch.manual_seed(0)
    net = CrownNet(pretrained=options.start is None)
    if options.start:
        load_onnx_weights(net, options.start / "crowns.onnx")

    def generate_losses(steps: range) -> Iterator[Tensor]:
        is_on_gpu = DEVICE == "cuda"
        worker_count = len(os.sched_getaffinity(0)) - 1 if is_on_gpu else 0
        for batch in DataLoader(
            BatchDataset(sources), None, sampler=steps, num_workers=worker_count, pin_memory=is_on_gpu
        ):
            batch = Batch(*(part.to(DEVICE, non_blocking=True) for part in batch))
            image = batch.pixels.permute(0, 3, 1, 2) / 255
            yield compute_crown_loss(net.predict_raw(image), compute_targets(batch), options.boundary_weight)

    def detect_boxes(image_tensor: Tensor) -> tuple[FloatArray, FloatArray]:
        detections = detect_crowns(net, image_tensor, MIN_THRESHOLD)
        return detections.boxes, detections.scores

    def format_metrics() -> str:
        return f"threshold and F1 on {len(validation)} validation plots {find_best_threshold(detect_boxes, validation)}"

    train_network(net, generate_losses, options, options.work / f"{options.name}-crowns.pt", format_metrics)
    print("averaged weights:", format_metrics())
    export_crown_net(net, options.name, find_best_threshold(detect_boxes, validation)[0], options.models)


if __name__ == "__main__":
    main()
