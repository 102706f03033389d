"""Turn labelled crown boxes into model-labelled masks with Segment Anything.

Each image gets a 16-bit PNG in which a pixel holds its crown's index plus one, or zero.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from transformers import SamModel

from labelled_images import FloatArray, LabelledImage, PixelArray, load_training_images

SAM_PX = 448
WINDOW_PX = 400
WINDOW_STEP_PX = 300
MEAN, STANDARD_DEVIATION = np.array([123.7, 116.3, 103.5], np.float32), np.array([58.4, 57.1, 57.4], np.float32)


def load_small_sam() -> SamModel:
    """SAM with its input reduced to 448 pixels, at a seventh of the cost; the imagery holds no finer detail."""
    pretrained = SamModel.from_pretrained("facebook/sam-vit-base")
    config, weights, grid_size = pretrained.config, pretrained.state_dict(), SAM_PX // 16
    config.vision_config.image_size = config.prompt_encoder_config.image_size = SAM_PX
    config.prompt_encoder_config.image_embedding_size = grid_size
    for name, value in weights.items():
        if name.endswith("pos_embed"):
            weights[name] = value[:, :grid_size, :grid_size]
        elif "rel_pos" in name and len(value) == 127:
            weights[name] = value[64 - grid_size : 63 + grid_size]
    model = SamModel(config)
    model.load_state_dict(weights)
    return model.eval()


@torch.inference_mode()
def predict_mask_logits(sam: SamModel, window: PixelArray, boxes: FloatArray) -> list[FloatArray]:
    height, width = window.shape[:2]
    normalised = (cv2.resize(window, (SAM_PX, SAM_PX), interpolation=cv2.INTER_CUBIC) - MEAN) / STANDARD_DEVIATION
    prompts = torch.from_numpy(boxes * SAM_PX / np.array([width, height] * 2, np.float32))
    embedding = sam.get_image_embeddings(torch.from_numpy(normalised).permute(2, 0, 1)[None])
    masks = [
        sam(image_embeddings=embedding, input_boxes=prompt_batch[None], multimask_output=False).pred_masks[0, :, 0]
        for prompt_batch in prompts.split(8)
    ]
    return [np.asarray(cv2.resize(mask, (width, height)), np.float32) for mask in torch.cat(masks).float().numpy()]


def predict_instances(sam: SamModel, image: LabelledImage) -> NDArray[np.uint16]:
    pixels, boxes = image.read_pixels(), image.boxes
    last_corner = np.maximum(np.array(pixels.shape[1::-1]) - WINDOW_PX, 0)
    crowns_by_window = defaultdict(list)
    for index, box in enumerate(boxes):
        corner = np.round(((box[:2] + box[2:]) / 2 - WINDOW_PX / 2) / WINDOW_STEP_PX) * WINDOW_STEP_PX
        crowns_by_window[tuple(corner.clip(0, last_corner).astype(int))].append(index)

    instances = np.zeros(pixels.shape[:2], np.uint16)
    assigned_box_area = np.full(pixels.shape[:2], np.inf)
    for (left, top), indices in crowns_by_window.items():
        window = np.s_[top : top + WINDOW_PX, left : left + WINDOW_PX]
        window_boxes = boxes[indices] - np.array([left, top] * 2, np.float32)
        rows, cols = np.indices(pixels[window].shape[:2]) + 0.5
        for index, (x0, y0, x1, y1), logits in zip(
            indices, window_boxes, predict_mask_logits(sam, pixels[window], window_boxes), strict=True
        ):
            radius = np.hypot((2 * cols - x0 - x1) / (x1 - x0), (2 * rows - y0 - y1) / (y1 - y0))
            # SAM omits a crown's shaded side and includes the box's corners; an elliptical prior corrects both.
            inside = (logits + 6 * (0.95 - radius) > 0) & (cols > x0) & (cols < x1) & (rows > y0) & (rows < y1)
            area = (x1 - x0) * (y1 - y0)
            inside &= area < assigned_box_area[window]
            instances[window][inside], assigned_box_area[window][inside] = index + 1, area
    return instances


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", help="directories with labels/ and images/")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work", help="parent directory of masks/")
    options = parser.parse_args()
    (options.work / "masks").mkdir(parents=True, exist_ok=True)
    sam = load_small_sam()
    for image in load_training_images(options.sets):
        path = options.work / "masks" / f"{image.name}.png"
        if len(image.boxes) and not path.exists():
            cv2.imwrite(str(path), predict_instances(sam, image))
            print(image.name, flush=True)


if __name__ == "__main__":
    main()
