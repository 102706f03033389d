"""Train the paper's Mask R-CNN as the crown network, and export it. It runs on ONNX Runtime only."""

from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np
import torch
from torch import Tensor

from augment import to_float_image
from crown_samples import create_batch_sources
from detections import NMS_IOU, pad_to_stride, to_batch_tensor
from export import export_onnx, load_onnx_weights
from labelled_images import GSD_M, FloatArray, load_training_images
from mask_rcnn import BACKBONES, CrownMaskRcnn, install_dtwl_loss
from optimise import train_network
from options import create_crown_parser
from threshold import find_best_threshold


def main() -> None:
    parser = create_crown_parser(__doc__, learning_rate=6e-4)
    parser.add_argument("--backbone", choices=BACKBONES, default="resnet18", help="the paper's is resnet101")
    parser.add_argument("--channels", type=int, default=256, help="channels of the feature pyramid and the heads")
    options = parser.parse_args()
    cv2.setNumThreads(0)
    install_dtwl_loss(options.boundary_weight)

    # Partly labelled images are excluded: the proposal network would learn unlabelled crowns as background.
    images = [image for image in load_training_images(options.sets) if image.is_exhaustive and len(image.boxes)]
    validation = [image for image in images if image.is_validation]
    sources = create_batch_sources([image for image in images if not image.is_validation], options)

    torch.manual_seed(0)
    net = CrownMaskRcnn(options.backbone, options.channels, pretrained=options.start is None)
    if options.start:
        load_onnx_weights(net, options.start / "crowns.onnx")

    def generate_losses(steps: range) -> Iterator[Tensor]:
        for rng in map(np.random.default_rng, steps):
            yield net.compute_loss([source.sample_crop(rng) for source in sources])

    @torch.no_grad()
    def detect_boxes(image_tensor: Tensor) -> tuple[FloatArray, FloatArray]:
        rows = net(pad_to_stride(image_tensor)).cpu().numpy()
        return rows[:, :4], rows[:, 4]

    train_network(net, generate_losses, options, options.work / f"{options.name}-mask-rcnn.pt")
    threshold, f1 = find_best_threshold(detect_boxes, validation)
    print(f"threshold and F1 on {len(validation)} validation plots", threshold, f1)
    # The export traces the code paths of one example image, so that image must contain crowns.
    example = max(
        (sources[0].sample_crop(np.random.default_rng(seed)) for seed in range(8)),
        key=lambda crop: crop.instances.mean(),
    )
    export_onnx(
        net,
        {"image": to_batch_tensor(to_float_image(example.pixels)).cpu()},
        {"image": {2: "height", 3: "width"}, "output": {0: "crowns"}},
        {
            "name": options.name,
            "design": "mask-r-cnn",
            "gsd_m": GSD_M,
            "score_threshold": threshold,
            "rival_iou": NMS_IOU,
        },
        options.models / "crowns.onnx",
    )


if __name__ == "__main__":
    main()
