"""TPRN: predicts a tree's sizes, class and branching from its crown's image, area and species group."""

from __future__ import annotations

from typing import NamedTuple

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from branching import BRANCHING_VALUE_COUNT, GROUPS, LIMB_COUNT, PARAMETERS
from crown_loss import compute_weighted_mean
from crown_net import normalise_image

BACKBONES = {"b0": "efficientnet_b0.ra_in1k", "b7": "tf_efficientnet_b7.ra_in1k"}
CROP_PX = 64
SCALAR_FEATURE_COUNT = 4
FEATURE_COUNT = 96
IMAGE_STATISTIC_COUNT = 6
QUANTILES = (0.5, 0.05, 0.95)
# ln height and ln DBH from ln crown area and ln canopy height: the initial weights.
PRIOR_WEIGHTS, PRIOR_BIASES = [[0.03, 1.0], [0.25, 0.6]], [-0.25, 0.9]
MAX_INTERVAL_SCALE = 2.0


def compute_image_statistics(crops: Tensor) -> Tensor:
    """Log mean colour, minimum grey level, contrast and sharpness. Unlike learned features, these identify cameras."""
    grey = crops.mean(1)
    contrast = (grey - grey.mean((1, 2), keepdim=True)).abs().mean((1, 2))
    sharpness = (grey[:, 1:] - grey[:, :-1]).abs().mean((1, 2))
    grey_statistics = torch.stack([grey.amin((1, 2)), contrast, sharpness], 1)
    return (torch.cat([crops.mean((2, 3)), grey_statistics], 1) + 0.02).log()


class TprnOutput(NamedTuple):
    """Log sizes with lower and upper interval offsets, class logits, standardised branching, and image statistics."""

    log_median: Tensor
    interval_offsets: Tensor
    classes: Tensor
    branching: Tensor
    image_statistics: Tensor


class TopologicalDecoder(nn.Module):
    """A graph convolution over the chain of branch points up the trunk, with a head for position and radius."""

    adjacency: Tensor

    def __init__(self, input_size: int, width: int = 48) -> None:
        super().__init__()
        self.spread = nn.Linear(input_size, width)
        self.nodes = nn.Parameter(torch.randn(LIMB_COUNT, width))
        self.layers = nn.ModuleList([nn.Linear(width, width) for _ in range(2)])
        self.head = nn.Linear(width, 4)
        is_adjacent = ((torch.arange(LIMB_COUNT)[:, None] - torch.arange(LIMB_COUNT)).abs() <= 1).float()
        self.register_buffer("adjacency", is_adjacent / (is_adjacent.sum(0) * is_adjacent.sum(0)[:, None]).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        nodes = self.spread(features)[:, None] + self.nodes
        for layer in self.layers:
            nodes = nodes + functional.silu(layer(self.adjacency @ nodes))
        return self.head(nodes).flatten(1)


class Tprn(nn.Module):
    """Takes crops in 0..1 and scalar features: ln area, ln canopy height, and known-conifer and -broadleaf flags."""

    stretch: Tensor
    familiar_mean: Tensor
    whitening: Tensor
    habit_mean: Tensor
    habit_deviation: Tensor

    def __init__(self, backbone: str = "b0", pretrained: bool = False) -> None:
        super().__init__()
        # To stride 16 only: a 64-pixel crop is too small for the last stages.
        self.backbone = timm.create_model(
            BACKBONES[backbone], pretrained=pretrained, features_only=True, out_indices=(3,)
        )
        self.backbone.blocks = self.backbone.blocks[:5]
        channels = self.backbone.feature_info.channels()[0]
        self.embed = nn.Sequential(
            nn.Conv2d(channels, 2 * FEATURE_COUNT, 4), nn.Flatten(), nn.BatchNorm1d(2 * FEATURE_COUNT)
        )
        self.drop = nn.Dropout(0.3)
        self.branches = nn.ModuleList(
            [nn.Linear(2 * FEATURE_COUNT + SCALAR_FEATURE_COUNT, len(names)) for names in GROUPS.values()]
        )
        input_size = FEATURE_COUNT + SCALAR_FEATURE_COUNT + len(PARAMETERS)
        self.geometric = nn.Sequential(
            nn.Linear(input_size, 128), nn.SiLU(), nn.Linear(128, 64), nn.SiLU(), nn.Linear(64, 9)
        )
        self.topological = TopologicalDecoder(input_size)
        self.allometry = nn.Linear(2, 2)
        self.allometry.weight.data, self.allometry.bias.data = torch.tensor(PRIOR_WEIGHTS), torch.tensor(PRIOR_BIASES)
        # Set by training: interval scale factors, whitening of real crops' statistics, and branching normalisation.
        self.register_buffer("stretch", torch.ones(2, 1))
        self.register_buffer("familiar_mean", torch.zeros(IMAGE_STATISTIC_COUNT))
        self.register_buffer("whitening", torch.zeros(IMAGE_STATISTIC_COUNT, IMAGE_STATISTIC_COUNT))
        self.register_buffer("habit_mean", torch.zeros(BRANCHING_VALUE_COUNT))
        self.register_buffer("habit_deviation", torch.ones(BRANCHING_VALUE_COUNT))

    def predict_raw(self, crops: Tensor, scalar_features: Tensor) -> TprnOutput:
        features = self.embed(self.backbone(normalise_image(crops))[0]).float()
        with torch.autocast(crops.device.type, enabled=False):
            features = self.drop(features) / 3
            parameters = torch.cat([branch(torch.cat([features, scalar_features], 1)) for branch in self.branches], 1)
            # Each decoder gets half of the features. `parameters` is detached so that neither decoder's loss alters it.
            shared = torch.cat([scalar_features, parameters.detach() / 3], 1)
            decoded = self.geometric(torch.cat([features[:, :FEATURE_COUNT], shared], 1))
            limbs = self.topological(torch.cat([features[:, FEATURE_COUNT:], shared], 1))
            log_median = self.allometry(scalar_features[:, :2]) + 0.3 * decoded[:, :2]
        interval_offsets = 0.05 + 1.2 * decoded[:, 2:6].sigmoid().reshape(-1, 2, 2)
        return TprnOutput(
            log_median[:, :, None],
            interval_offsets,
            decoded[:, 6:],
            torch.cat([parameters, limbs], 1),
            compute_image_statistics(crops),
        )

    def compute_interval_scale(self, image_statistics: Tensor) -> Tensor:
        """The Mahalanobis distance of `image_statistics` from the real training crops, in 1..MAX_INTERVAL_SCALE."""
        whitened = (image_statistics - self.familiar_mean) @ self.whitening
        return (whitened * whitened).mean(1, keepdim=True).sqrt().clamp(1, MAX_INTERVAL_SCALE)[:, :, None]

    def forward(self, crops: Tensor, scalar_features: Tensor) -> Tensor:
        log_median, interval_offsets, classes, branching, image_statistics = self.predict_raw(crops, scalar_features)
        interval_offsets = interval_offsets * self.stretch * self.compute_interval_scale(image_statistics)
        sizes = torch.cat(
            [log_median, log_median - interval_offsets[:, :, :1], log_median + interval_offsets[:, :, 1:]], 2
        ).exp()
        return torch.cat([sizes.flatten(1), classes.softmax(1), self.habit_mean + self.habit_deviation * branching], 1)


def compute_geometric_loss(output: TprnOutput, sizes: Tensor, classes: Tensor) -> Tensor:
    """Pinball loss on the logarithms. An unknown size is zero and an unknown class is -1."""
    predicted = torch.cat(
        [
            output.log_median,
            output.log_median - output.interval_offsets[:, :, :1],
            output.log_median + output.interval_offsets[:, :, 1:],
        ],
        2,
    )
    error, quantiles = sizes.clamp(min=0.1).log()[:, :, None] - predicted, predicted.new_tensor(QUANTILES)
    pinball = torch.maximum(quantiles * error, (quantiles - 1) * error).sum(2)
    class_loss = functional.cross_entropy(output.classes, classes.clamp(min=0), reduction="none", label_smoothing=0.05)
    size_loss = compute_weighted_mean(pinball[:, 0], sizes[:, 0] > 0) + compute_weighted_mean(
        pinball[:, 1], sizes[:, 1] > 0
    )
    return size_loss + 0.2 * compute_weighted_mean(class_loss, classes >= 0)


def compute_branching_loss(net: Tprn, output: TprnOutput, branching: Tensor) -> Tensor:
    """Each of the six output branches has weight 1, and the branch points have weight 2."""
    error = output.branching - (branching.nan_to_num() - net.habit_mean) / net.habit_deviation
    losses = functional.smooth_l1_loss(error, torch.zeros_like(error), reduction="none")
    *groups, limbs = (part.mean(1) for part in losses.split([*map(len, GROUPS.values()), 4 * LIMB_COUNT], 1))
    return compute_weighted_mean(sum(groups, 2 * limbs) / 8, branching[:, 0].isfinite())
