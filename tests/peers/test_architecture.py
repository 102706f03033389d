"""The LiDAR module against scikit-learn (which wraps LIBSVM), SciPy and laspy."""

import csv
import json

import laspy
import numpy as np
import pytest
from conftest import read_trees
from scipy import spatial, stats
from sklearn import metrics
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC


def write_cloud(path, points, ids=None, id_type="u4"):
    header = laspy.LasHeader(point_format=1, version="1.2")
    header.scales, header.offsets = [0.001] * 3, points.min(axis=0).round()
    if ids is not None:
        header.add_extra_dims([laspy.ExtraBytesParams("normal", "3f4"), laspy.ExtraBytesParams("treeID", id_type)])
    cloud = laspy.LasData(header)
    cloud.x, cloud.y, cloud.z = points.T
    if ids is not None:
        cloud.treeID = ids
    cloud.write(path)


def generate_crown_points(rng, shape_exponent):
    depth, angle = rng.random((2, 400))
    radius = rng.uniform(2, 3) * depth**shape_exponent * rng.random(400) ** 0.3
    points = np.c_[radius * np.cos(2 * np.pi * angle), radius * np.sin(2 * np.pi * angle), 12 - 8 * depth]
    return np.r_[points * [1, 1, rng.uniform(0.8, 1.3)], [[0, 0, 0]]]


def test_svm_subset_search_and_manova_match_scikit_learn_and_scipy(crownscape, tmp_path):
    """The three species' features overlap, so that many trees lie near a decision boundary."""
    rng, species = np.random.default_rng(0), np.arange(24) % 3
    files = [f"{tree}.las" for tree in range(48)]
    for tree, name in enumerate(files):
        write_cloud(tmp_path / name, generate_crown_points(rng, 0.5 + 0.2 * (tree % 3) + rng.normal(0, 0.1)))
    (tmp_path / "labels.csv").write_text("file,species\n" + "".join(f"{tree}.las,s{tree % 3}\n" for tree in range(24)))
    trained = crownscape("architecture", "train", "labels.csv", "-o", "model.json", "--subsets", "subsets.csv")
    measured = crownscape("architecture", "features", *files)["trees"]
    trees = [tree["internal"] | tree["external"] | tree["own"] for tree in measured]

    def standardize_features(names):
        values = [[tree[name] for name in names] for tree in trees]
        return np.split(StandardScaler().fit(values[:24]).transform(values), 2)

    saved_svm = json.loads((tmp_path / "model.json").read_text())["machine"]
    train, test = standardize_features(trained["features"])
    svm = SVC(C=saved_svm["settings"]["cost"], gamma=saved_svm["settings"]["gamma"]).fit(train, species)
    predictions = crownscape("architecture", "classify", *files[24:], "--model", "model.json")["trees"]
    assert [tree["species"] for tree in predictions] == [f"s{label}" for label in svm.predict(test)]
    assert [boundary["bias"] for boundary in saved_svm["boundaries"]] == pytest.approx(svm.intercept_, abs=0.01)

    def predict_leave_one_out(names):
        return cross_val_predict(SVC(gamma="auto"), standardize_features(names)[0], species, cv=LeaveOneOut())

    subsets = list(csv.DictReader((tmp_path / "subsets.csv").read_text().splitlines()))
    assert [sum(row["search"] == name for row in subsets) for name in ("internal", "external")] == [8191, 1023]
    for row in subsets[::400]:
        assert float(row["accuracy"]) == pytest.approx(
            np.mean(predict_leave_one_out(row["features"].split()) == species), abs=1e-5
        )
    for sweep in trained["paper_protocol"]:
        predicted = predict_leave_one_out(sweep["features"])
        assert sweep["confusion_matrix"] == metrics.confusion_matrix(species, predicted).tolist()
        assert sweep["kappa"] == pytest.approx(metrics.cohen_kappa_score(species, predicted))
        assert sweep["precision"] == pytest.approx(metrics.precision_score(species, predicted, average=None))

    # With three species, Rao's F is exact and has this simple form.
    values = standardize_features(measured[0]["external"])[0]
    within_scatter = sum(8 * np.cov(values[species == label].T, bias=True) for label in range(3))
    wilks = np.linalg.det(within_scatter) / np.linalg.det(values.T @ values)
    f = (wilks**-0.5 - 1) * (24 - 10 - 2) / 10
    manova = trained["manova"]["external"]
    assert [manova["wilks_lambda"], manova["f"], manova["p"]] == pytest.approx([wilks, f, stats.f.sf(f, 20, 24)])


@pytest.mark.parametrize(
    ("id_type", "nodata_id"), [("i2", -1), ("i4", 2**31 - 1), ("f8", np.finfo("f8").max), ("u8", 0)]
)
def test_import_preserves_ids_heights_and_hull_areas(crownscape, tmp_path, id_type, nodata_id):
    rng = np.random.default_rng(1)
    crowns = [generate_crown_points(rng, 0.7)[:-1] + np.array([10 * tree + 5, 8, 0]) for tree in range(4)]
    ground_points = np.c_[rng.random((2000, 2)) * [40, 16], np.zeros(2000)]
    ids = np.r_[np.repeat([3, 9, 27, 81], 400), [nodata_id] * 2000]
    write_cloud(
        tmp_path / "plot.laz", np.concatenate([*crowns, ground_points]) + np.array([6e5, 5e6, 900]), ids, id_type
    )
    crownscape("import", "plot.laz", "-o", "scene")
    trees = read_trees(tmp_path / "scene")
    assert [tree["id"] for tree in trees] == ["3", "9", "27", "81"]
    for tree, points in zip(trees, crowns, strict=True):
        assert float(tree["height_m"]) == pytest.approx(points[:, 2].max(), abs=0.02)
        assert float(tree["crown_area_m2"]) == pytest.approx(spatial.ConvexHull(points[:, :2]).volume, abs=0.03)
