"""Train TPRN on the detections of the crown network in --models, calibrate its intervals, and export it."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from branching import GROUPS, LIMB_COUNT, PARAMETERS
from crown_net import CrownNet
from export import export_onnx, load_onnx_weights
from labelled_images import LabelledImage, load_training_images
from optimise import DEVICE, train_network
from options import create_training_parser
from tprn import (
    BACKBONES,
    CROP_PX,
    IMAGE_STATISTIC_COUNT,
    SCALAR_FEATURE_COUNT,
    Tprn,
    TprnOutput,
    compute_branching_loss,
    compute_geometric_loss,
)
from tprn_samples import Samples, concatenate_samples, extract_samples

ENGINE_BATCH = 8
COVERAGE = 0.9
# The crown network was trained on these images, so noise is added to match its errors on new ones.
SCALAR_FEATURE_NOISE = (0.12, 0.16)
KNOWN_GROUP_FRACTION = 0.3
# The paper's two stages: the geometric decoder alone, and then everything, with the branching loss ramped up.
FIRST_STAGE_FRACTION = 0.1
BRANCHING_LOSS_WEIGHT = 0.5
# One synthetic image in HOLDOUT_STRIDE is held out to evaluate the branching outputs.
HOLDOUT_STRIDE = 8


def sample_batch(samples: Samples, count: int) -> Samples:
    indices = torch.randint(len(samples.classes), (count,), device=DEVICE)
    return Samples(*(column[indices] for column in samples))


def augment_samples(samples: Samples, step: int) -> tuple[Tensor, Tensor]:
    """Rotate and flip the crops, and add noise to the scalar features. Branch azimuths are random, so not rotated."""
    crops, scalar_features, _, classes, *_ = samples
    crops = (crops.flip(3) if step // 4 % 2 else crops).rot90(step % 4, (2, 3)) / 255
    scalar_features[:, :2] += torch.randn_like(scalar_features[:, :2]) * scalar_features.new_tensor(
        SCALAR_FEATURE_NOISE
    )
    is_group_known = torch.rand_like(scalar_features[:, 0]) < KNOWN_GROUP_FRACTION
    scalar_features[:, 2], scalar_features[:, 3] = is_group_known & (classes == 0), is_group_known & (classes == 1)
    return crops.contiguous(memory_format=torch.channels_last), scalar_features


@torch.no_grad()
def predict_samples(net: Tprn, samples: Samples) -> TprnOutput:
    batches = zip(samples.crops.split(512), samples.scalar_features.split(512), strict=True)
    return TprnOutput(
        *map(
            torch.cat,
            zip(*(net.predict_raw(crops / 255, scalar_features) for crops, scalar_features in batches), strict=True),
        )
    )


def format_errors(net: Tprn, samples: Samples) -> str:
    log_median, _, logits, *_ = predict_samples(net, samples)
    error, has_class = (log_median[:, :, 0].exp() - samples.sizes).abs(), samples.classes >= 0
    height_m, dbh_cm = (error[samples.sizes[:, size] > 0, size].mean() for size in (0, 1))
    class_accuracy = (logits.argmax(1) == samples.classes)[has_class].float().mean()
    return f"validation MAE {height_m:.2f} m and {dbh_cm:.1f} cm, class accuracy {class_accuracy:.0%}"


def print_branching_errors(net: Tprn, training_samples: Samples, held_out: Samples) -> None:
    """Print each group's RMSE in standard deviations, with the global mean and the species mean as baselines."""
    training_samples, held_out = (
        Samples(*(column[samples.branching[:, 0].isfinite()] for column in samples))
        for samples in (training_samples, held_out)
    )
    truth, training_targets = (
        (samples.branching - net.habit_mean) / net.habit_deviation for samples in (held_out, training_samples)
    )
    by_species = torch.stack(
        [training_targets[training_samples.species == species].mean(0) for species in held_out.species]
    ).nan_to_num()
    widths = [*map(len, GROUPS.values()), 4 * LIMB_COUNT]
    print(f"RMSE on {len(truth)} held-out synthetic trees:", *GROUPS, "branch points", sep=" | ")
    for name, prediction in (
        ("TPRN", predict_samples(net, held_out).branching),
        ("mean", 0 * truth),
        ("species' mean", by_species),
    ):
        print(
            name, *(f"{part.square().mean().sqrt():.2f}" for part in (prediction - truth).split(widths, 1)), sep=" | "
        )


def calibrate_intervals(net: Tprn, real_samples: Samples, validation_samples: Samples) -> None:
    """Fit the whitening on `real_samples`, then scale the intervals to reach COVERAGE on `validation_samples`."""
    image_statistics = predict_samples(net, real_samples).image_statistics
    variances, axes = torch.linalg.eigh(
        image_statistics.T.cov() + 1e-4 * torch.eye(IMAGE_STATISTIC_COUNT, device=DEVICE)
    )
    net.familiar_mean, net.whitening = image_statistics.mean(0), axes / variances.sqrt()
    log_median, interval_offsets, _, _, image_statistics = predict_samples(net, validation_samples)
    interval_offsets = interval_offsets * net.compute_interval_scale(image_statistics)
    error = validation_samples.sizes.log() - log_median[:, :, 0]
    required_scale = torch.maximum(-error / interval_offsets[:, :, 0], error / interval_offsets[:, :, 1])
    for size in (0, 1):
        if (is_measured := validation_samples.sizes[:, size] > 0).any():
            net.stretch[size] = required_scale[is_measured, size].quantile(COVERAGE).clamp(min=1)
    print("interval scale factors:", net.stretch.flatten().tolist())


def main() -> None:
    parser = create_training_parser(__doc__, steps=1500, batch=64, learning_rate=1e-3)
    parser.add_argument("--recolourings", type=int, default=4, help="colour augmentations per real image")
    parser.add_argument("--backbone", choices=BACKBONES, default="b0", help="EfficientNet variant")
    options = parser.parse_args()
    crown_net = CrownNet().eval()
    load_onnx_weights(crown_net, options.models / "crowns.onnx")
    crown_net.to(DEVICE)
    threshold = tomllib.loads((options.models / "crowns.toml").read_text())["score_threshold"]

    def collect_samples(images: list[LabelledImage], is_augmented: bool) -> Samples:
        def extract_image_samples(index: int) -> Samples:
            return extract_samples(
                images[index], crown_net, threshold, np.random.default_rng(index) if is_augmented else None
            )

        with ThreadPoolExecutor(4) as executor:
            return concatenate_samples(list(executor.map(extract_image_samples, range(len(images)))))

    images = load_training_images(options.sets)
    real_images = [image for image in images if not image.is_synthetic and not image.is_validation]
    synthetic_images = [image for image in images if image.is_synthetic]
    held_out = synthetic_images[1::HOLDOUT_STRIDE]
    synthetic_images = [image for index, image in enumerate(synthetic_images) if index % HOLDOUT_STRIDE != 1]
    real_samples = collect_samples(real_images, False)
    validation_samples = collect_samples([image for image in images if image.is_validation] or real_images, False)
    synthetic_count = round(options.batch * options.synthetic_share) if synthetic_images else 0
    sources = [
        (
            concatenate_samples([real_samples, collect_samples(real_images * options.recolourings, True)]),
            options.batch - synthetic_count,
        )
    ]
    sources += [(collect_samples(synthetic_images, True), synthetic_count)] if synthetic_images else []
    print("samples:", [len(samples.classes) for samples, _ in sources], flush=True)

    torch.manual_seed(0)
    net = Tprn(options.backbone, pretrained=options.start is None)
    if options.start:
        load_onnx_weights(net, options.start / "tprn.onnx")
    if synthetic_images and not net.habit_mean.any():
        branching = sources[-1][0].branching
        net.habit_deviation, net.habit_mean = torch.std_mean(branching[branching[:, 0].isfinite()], 0)
        net.habit_deviation.clamp_(min=0.02)
    first_stage_steps = round(FIRST_STAGE_FRACTION * options.steps)

    def generate_losses(steps: range) -> Iterator[Tensor]:
        for step in steps:
            net.requires_grad_(step > first_stage_steps).geometric.requires_grad_(True)
            batch = concatenate_samples([sample_batch(*source) for source in sources])
            output = net.predict_raw(*augment_samples(batch, step))
            ramp = min(max(step / (first_stage_steps + 1) - 1, 0), 1)
            geometric_loss = compute_geometric_loss(output, batch.sizes, batch.classes)
            yield geometric_loss + BRANCHING_LOSS_WEIGHT * ramp * compute_branching_loss(net, output, batch.branching)

    checkpoint = options.work / f"{options.name}-tprn.pt"
    train_network(net, generate_losses, options, checkpoint, lambda: format_errors(net, validation_samples))
    print("averaged weights:", format_errors(net, validation_samples))
    if held_out:
        print_branching_errors(net, sources[-1][0], collect_samples(held_out, False))
    net.stretch.fill_(1)
    calibrate_intervals(net, real_samples, validation_samples)
    inputs = {
        "crops": torch.zeros(ENGINE_BATCH, 3, CROP_PX, CROP_PX),
        "facts": torch.zeros(ENGINE_BATCH, SCALAR_FEATURE_COUNT),
    }
    # Without branching labels, the exported settings disable the branching outputs.
    settings = (
        {"parameters": PARAMETERS, "limbs": LIMB_COUNT} if net.habit_mean.any() else {"parameters": [], "limbs": 0}
    )
    export_onnx(net, inputs, {}, {"name": options.name, **settings}, options.models / "tprn.onnx")


if __name__ == "__main__":
    main()
