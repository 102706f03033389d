"""Time DeepForest's network alone over an image: RetinaNet R50 on 400-pixel patches enlarged to 800.

The weights are random, as they do not affect the time. TIMED_PATCHES patches are timed and extrapolated to the image.
"""

import json
import sys
import time

import torch
from PIL import Image
from torchvision.models.detection import retinanet_resnet50_fpn
from torchvision.transforms.functional import to_tensor

PATCH_PX = 400
TIMED_PATCHES = 8

image = to_tensor(Image.open(sys.argv[1]))
patches = [patch for row in image.split(PATCH_PX, 1) for patch in row.split(PATCH_PX, 2)]
network = retinanet_resnet50_fpn(weights_backbone=None, num_classes=1).eval()
with torch.inference_mode():
    network(patches[:1])
    start_time = time.monotonic()
    for patch in patches[:TIMED_PATCHES]:
        network([patch])
print(json.dumps({"seconds": (time.monotonic() - start_time) / TIMED_PATCHES * len(patches)}))
