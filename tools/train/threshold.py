"""Chooses a crown network's score threshold on validation plots."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np
from torch import Tensor

from augment import augment_colours, to_float_image
from detections import to_batch_tensor
from labelled_images import FloatArray, LabelledImage, compute_box_ious

MATCH_IOU = 0.4
MIN_THRESHOLD = 0.2
THRESHOLDS = np.arange(MIN_THRESHOLD, 0.9, 0.01)
UNVALIDATED_THRESHOLD = 0.42


def find_best_threshold(
    detect_boxes: Callable[[Tensor], tuple[FloatArray, FloatArray]], images: list[LabelledImage]
) -> tuple[float, float]:
    """The score threshold with the best F1, smoothed over its neighbours, and that F1.

    `detect_boxes` returns an image's boxes and scores, in descending order of score.
    Each image is scored with and without colour augmentation, as scores are lower on images from other cameras.
    """
    if not images:
        return UNVALIDATED_THRESHOLD, float("nan")
    scores, match_flags = [], []
    rng = np.random.default_rng(0)
    for image, is_augmented in itertools.product(images, (False, True)):
        pixels = image.read_at_model_scale()
        boxes, image_scores = detect_boxes(
            to_batch_tensor(augment_colours(pixels, rng) if is_augmented else to_float_image(pixels))
        )
        ious = compute_box_ious(boxes, image.boxes * image.zoom)
        scores += list(image_scores)
        for row in ious:
            match_flags.append(row.max(initial=0) >= MATCH_IOU)
            if match_flags[-1]:
                ious[:, row.argmax()] = 0
    is_kept = np.array(scores) >= THRESHOLDS[:, None]
    f1 = (
        2
        * (is_kept & np.array(match_flags, bool)).sum(1)
        / (is_kept.sum(1) + 2 * sum(len(image.boxes) for image in images))
    )
    best_index = np.convolve(f1, np.ones(7), "same").argmax()
    return round(float(THRESHOLDS[best_index]), 2), round(float(f1[best_index]), 3)
