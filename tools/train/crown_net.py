"""The crown segmentation network: a ResNet-18 to stride 16 under a small feature pyramid.

Each 4-pixel cell predicts a crown centre score, a crown probability, and the bounding
box of its crown. Cells whose predicted boxes overlap form one mask.
"""

from __future__ import annotations

from typing import NamedTuple

import timm
import torch
from torch import Tensor, nn

STRIDE_PX = 4
TYPICAL_BOX_DISTANCE_PX = 18.0


def create_conv_block(
    input_channels: int, output_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(True),
    )


def normalise_image(image: Tensor) -> Tensor:
    return (image - 0.45) * 4.4


class CrownMaps(NamedTuple):
    """Centre and crown logits, distances to the box's left, top, right and bottom, and log canopy height."""

    centre: Tensor
    crown: Tensor
    box_distances: Tensor
    log_height: Tensor


class CrownNet(nn.Module):
    """Takes RGB in 0..1, with sides that are multiples of 32."""

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        self.backbone = timm.create_model(
            "resnet18.a1_in1k", pretrained=pretrained, features_only=True, out_indices=(1, 2, 3)
        )
        # Each block at stride 4 takes a seventh of the run time and has a small receptive field, so keep one.
        self.backbone.layer1 = self.backbone.layer1[:1]
        self.context = nn.Sequential(
            create_conv_block(256, 128, stride=2), create_conv_block(128, 128), create_conv_block(128, 128)
        )
        self.lateral = nn.ModuleList(
            [create_conv_block(256, 128, 1), create_conv_block(128, 96, 1), create_conv_block(64, 64, 1)]
        )
        self.merge = nn.ModuleList([create_conv_block(128, 96), create_conv_block(96, 64), create_conv_block(64, 48)])
        self.enlarge: nn.Module = nn.Upsample(scale_factor=2)
        self.head = nn.Conv2d(48, 7, 1)
        self.head.weight.data *= 0.1
        self.head.bias.data = torch.tensor([-2.0, 0, 0, 0, 0, 0, 2])

    def predict_raw(self, image: Tensor) -> CrownMaps:
        levels = self.backbone(normalise_image(image))
        features = self.context(levels[-1])
        for level, lateral, merge in zip(reversed(levels), self.lateral, self.merge, strict=True):
            features = merge(self.enlarge(features) + lateral(level))
        maps = self.head(features).float()
        return CrownMaps(
            maps[:, :1], maps[:, 1:2], TYPICAL_BOX_DISTANCE_PX * maps[:, 2:6].clamp(-5, 3).exp(), maps[:, 6:]
        )

    def forward(self, image: Tensor) -> Tensor:
        centre, crown, box_distances, log_height = self.predict_raw(image)
        return torch.cat([centre.sigmoid(), crown.sigmoid(), box_distances, log_height], 1)
