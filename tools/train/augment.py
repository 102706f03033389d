"""Colour and sharpness augmentation that simulates other cameras, seasons and lighting."""

from __future__ import annotations

import cv2
import numpy as np

from labelled_images import FloatArray, PixelArray

# The engine fills nodata pixels with this grey level, so training pads with it too.
NODATA_GREY = 0.45


def to_float_image(pixels: PixelArray) -> FloatArray:
    return pixels.astype(np.float32) / np.float32(255)


def augment_colours(pixels: PixelArray, rng: np.random.Generator) -> FloatArray:
    """Return the randomly augmented image in 0..1. With probability 0.33, the strength is reduced to 0.3."""
    strength = 0.3 if rng.random() < 0.33 else 1.0
    # NEON imagery has a raised black level from haze; drone imagery does not.
    black_level = strength * rng.uniform(-0.05, 1) * float(np.quantile(pixels[::8, ::8], 0.02)) / 256
    tone_curve = ((np.linspace(0, 1, 256) - black_level) / (1 - black_level)).clip(0, 1) ** np.exp(
        strength * rng.uniform(-0.35, 0.45)
    )
    if rng.random() < 0.2 * strength:
        tone_curve = tone_curve * rng.uniform(0.4, 0.8) + rng.uniform(0.03, 0.2)
    if rng.random() < 0.2 * strength:
        # National surveys have pixel sizes of up to 30 cm.
        downsampled = cv2.resize(pixels, None, None, *[rng.uniform(0.3, 0.7)] * 2, cv2.INTER_AREA)
        pixels = np.asarray(cv2.resize(downsampled, pixels.shape[1::-1]), np.uint8)
    image = cv2.LUT(pixels, tone_curve.astype(np.float32))
    grey = np.full((3, 3), 1 / 3)
    colour_matrix = grey + np.exp(strength * rng.uniform(-0.5, 0.5)) * (np.eye(3) - grey)
    colour_matrix += strength * rng.normal(0, 0.1, (3, 3)) @ (np.eye(3) - grey)
    colour_matrix *= np.exp(strength * (rng.uniform(-0.4, 0.25) + rng.normal(0, 0.05, (3, 1))))
    image = np.asarray(cv2.transform(image, colour_matrix), np.float32)
    if rng.random() < 0.6 * strength:
        blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.6, 1.4))
        sharpening = rng.uniform(-1, 1.8)
        image = cv2.addWeighted(image, 1 + sharpening, blurred, -sharpening, 0)
    noise = 1 + (rng.random(image.shape[:2], np.float32) - 0.5) * np.float32(strength * rng.uniform(0, 0.2))
    return np.asarray(cv2.multiply(image, cv2.merge([noise] * 3)).clip(0, 1), np.float32)
