import json

import laspy
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

NADIR_RECIPE = """
[stand]
height_m = 12
spacing = 1.6
suppressed = 0
dead = 0
clearings = 0
[camera]
tilt_deg = 0
perspective = 0
[[species]]
name = "silver fir"
"""


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_pycocotools_scores_labels_against_themselves_with_ap_of_one(crownscape, tmp_path, iou_type):
    summary = crownscape("synth", "-o", "set", "--images", 3, "--size", 256, "--by-species")
    ground_truth = COCO(tmp_path / "set/annotations.json")
    assert len(ground_truth.anns) == summary["trees"] > 50
    assert all((tmp_path / "set/images" / image["file_name"]).exists() for image in ground_truth.imgs.values())
    evaluation = COCOeval(
        ground_truth, ground_truth.loadRes([label | {"score": 1} for label in ground_truth.anns.values()]), iou_type
    )
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


def test_yolo_and_labelme_labels_match_coco(crownscape, tmp_path):
    crownscape("synth", "closed-broadleaf", "-o", "set", "--images", 1, "--size", 320)
    coco = COCO(tmp_path / "set/annotations.json")
    rows = (tmp_path / "set/labels/000000.txt").read_text().splitlines()
    shapes = json.loads((tmp_path / "set/labelme/000000.json").read_text())["shapes"]
    for label, row in zip(coco.anns.values(), rows, strict=True):
        yolo_mask = Image.new("1", (320, 320))
        ImageDraw.Draw(yolo_mask).polygon([320 * float(value) for value in row.split()[1:]], 1)
        mask = coco.annToMask(label) > 0
        assert (mask & np.array(yolo_mask)).sum() > 0.9 * mask.sum()
        polygons = [np.ravel(shape["points"]).tolist() for shape in shapes if shape["group_id"] == label["id"]]
        assert polygons == label["segmentation"]


def test_rasters_and_point_cloud_match_each_trees_position_and_height(crownscape, tmp_path):
    (tmp_path / "upright.toml").write_text(NADIR_RECIPE)
    crownscape("synth", "upright.toml", "-o", "set", "--images", 1, "--size", 400, "--lidar", 60)
    label = json.loads((tmp_path / "set/labels/000000.json").read_text())
    heights = tifffile.imread(tmp_path / "set/chm/000000.tif")
    instances = np.array(Image.open(tmp_path / "set/instances/000000.png"))
    cloud = laspy.read(tmp_path / "set/lidar/000000.laz")
    assert max(cloud.number_of_returns) >= 3
    assert not cloud.tree_id[cloud.classification == 2].any()
    uncropped_crowns = [crown for crown in label["crowns"] if min(crown["bbox"]) > 0 and max(crown["bbox"]) < 400]
    assert len(uncropped_crowns) > 10
    for crown in uncropped_crowns:
        east, north, up = crown["position_m"]
        assert crown["foot_px"] == pytest.approx([200 + 10 * east, 200 - 10 * north], abs=0.02)
        assert heights[instances == crown["id"]].max() == pytest.approx(crown["height_m"], abs=0.5)
        apex = max(cloud.xyz[cloud.tree_id == crown["id"]].tolist(), key=lambda point: point[2])
        assert apex == pytest.approx([east, north, up + crown["height_m"]], abs=0.6)
