"""The paper's crown network: a one-class Mask R-CNN with FPN and the DTWL mask loss, from torchvision's parts."""

from __future__ import annotations

import cv2
import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection import MaskRCNN, roi_heads
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import FeaturePyramidNetwork, roi_align

from crown_loss import BOUNDARY_BAND_CELLS, compute_canopy_height_loss, compute_weighted_mean
from crown_net import STRIDE_PX, normalise_image
from crown_samples import CELL_CENTRES, Crop
from detections import NMS_IOU
from optimise import DEVICE
from threshold import MIN_THRESHOLD

BACKBONES = ["resnet18", "resnet50", "resnet101"]
MASK_PX = 28
# Crowns from 1 to 30 m wide, at 10 cm a pixel.
ANCHORS_PX = ((14, 22), (32, 45), (64, 90), (128, 180), (220, 300))
# A tile can hold 3 ha of dense plantation.
MAX_CROWNS = 6000


class CrownMaskRcnn(nn.Module):
    """Takes RGB in 0..1. Returns a row for each crown: its box, score, ln(canopy height + 2 m) and mask."""

    def __init__(self, backbone: str, channels: int, pretrained: bool) -> None:
        super().__init__()
        pyramid = resnet_fpn_backbone(
            backbone_name=backbone, weights=None, trainable_layers=5, norm_layer=nn.BatchNorm2d
        )
        if pretrained:
            weights = timm.create_model(f"{backbone}.a1_in1k", pretrained=True, num_classes=0).state_dict()
            pyramid.body.load_state_dict(weights)
        widths = [block[0].in_channels for block in pyramid.fpn.inner_blocks]
        pyramid.fpn, pyramid.out_channels = FeaturePyramidNetwork(widths, channels, pyramid.fpn.extra_blocks), channels
        self.model = MaskRCNN(
            pyramid,
            rpn_anchor_generator=AnchorGenerator(ANCHORS_PX, ((0.7, 1.0, 1.4),) * len(ANCHORS_PX)),
            rpn_post_nms_top_n_train=400,
            rpn_pre_nms_top_n_test=4 * MAX_CROWNS,
            rpn_post_nms_top_n_test=2 * MAX_CROWNS,
            rpn_score_thresh=0.05,
            box_head=TwoMLPHead(channels * 7 * 7, 4 * channels),
            box_predictor=FastRCNNPredictor(4 * channels, 2),
            box_batch_size_per_image=128,
            box_score_thresh=MIN_THRESHOLD,
            box_nms_thresh=NMS_IOU,
            box_detections_per_img=MAX_CROWNS,
            mask_head=MaskRCNNHeads(channels, (channels,) * 4, 1),
            mask_predictor=MaskRCNNPredictor(channels, channels, 2),
        )
        # TPRN needs the canopy's height, which the paper's network does not give.
        self.height = nn.Conv2d(channels, 1, 3, padding=1)
        self.height.weight.data *= 0.01
        self.height.bias = nn.Parameter(torch.tensor([2.0]))

    def run_heads(
        self, image: Tensor, targets: list[dict[str, Tensor]] | None = None
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor], Tensor]:
        """Return crowns, losses and the height map. torchvision's own `forward` would resize the image."""
        features = self.model.backbone(normalise_image(image))
        sizes = [(image.shape[2], image.shape[3])] * (len(targets) if targets else 1)
        proposals, proposal_losses = self.model.rpn(ImageList(image, sizes), features, targets)
        crowns, losses = self.model.roi_heads(features, proposals, sizes, targets)
        return crowns, losses | proposal_losses, self.height(features["0"])

    def forward(self, image: Tensor) -> Tensor:
        [crowns], _, log_height = self.run_heads(image)
        boxes = crowns["boxes"]
        heights = roi_align(log_height, [boxes], 6, 1 / STRIDE_PX, sampling_ratio=2)[:, 0, 1:5, 1:5].amax((1, 2))
        masks = crowns["masks"].reshape(-1, MASK_PX * MASK_PX)
        return torch.cat([boxes, crowns["scores"][:, None], heights[:, None], masks], 1)

    def compute_loss(self, crops: list[Crop]) -> Tensor:
        image = torch.from_numpy(np.stack([crop.pixels for crop in crops])).to(DEVICE).permute(0, 3, 1, 2) / 255
        height_m = torch.from_numpy(np.stack([crop.height_m[CELL_CENTRES] for crop in crops])).to(DEVICE)
        _, losses, log_height = self.run_heads(image, [build_targets(crop) for crop in crops])
        return sum(losses.values(), compute_canopy_height_loss(log_height[:, 0], height_m))


def build_targets(crop: Crop) -> dict[str, Tensor]:
    clipped = crop.boxes.clip(0, len(crop.instances))
    sides = clipped[:, 2:] - clipped[:, :2]
    kept_indices = np.flatnonzero(
        (sides.min(1) >= 6) & (sides.prod(1) >= 0.3 * (crop.boxes[:, 2:] - crop.boxes[:, :2]).prod(1))
    )
    masks = (crop.instances == kept_indices[:, None, None] + 1).astype(np.uint8)
    targets = {"boxes": clipped[kept_indices], "labels": np.ones_like(kept_indices), "masks": masks}
    return {name: torch.from_numpy(values).to(DEVICE) for name, values in targets.items()}


def install_dtwl_loss(boundary_weight: float) -> None:
    """Replace torchvision's mask loss, which has no hook, with the paper's equation 2."""

    def compute_dtwl_loss(
        logits: Tensor, boxes: list[Tensor], masks: list[Tensor], _: object, matches: list[Tensor]
    ) -> Tensor:
        projected = zip(masks, boxes, matches, strict=True)
        target_masks = torch.cat([roi_heads.project_masks_on_boxes(*image, MASK_PX) for image in projected])
        if not len(target_masks):
            return 0 * logits.sum()
        distances = [
            sum(cv2.distanceTransform(side.astype(np.uint8), cv2.DIST_L2, 3) for side in (inside, ~inside))
            for inside in (target_masks > 0.5).cpu().numpy()
        ]
        outline_distance = torch.from_numpy(np.stack(distances)).clamp(max=MASK_PX).to(target_masks)
        boundary = compute_weighted_mean(
            (logits[:, 1].sigmoid() - target_masks).abs() * outline_distance, outline_distance <= BOUNDARY_BAND_CELLS
        )
        return functional.binary_cross_entropy_with_logits(logits[:, 1], target_masks) + boundary_weight * boundary

    roi_heads.maskrcnn_loss = compute_dtwl_loss
