"""Crown profiles against SciPy's interpolation and Voronoi diagram, and Shapely's areas."""

import csv
import itertools
from collections import defaultdict

import numpy as np
import pytest
import shapely
from scipy.interpolate import PchipInterpolator
from scipy.spatial import Voronoi

SIDES = ("north", "east", "south", "west")
DIRECTION_VECTORS = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
LEVELS = np.linspace(0, 1, 11)


def measure_profiles(crownscape, directory, header, rows, *options):
    """Runs `crown-profile measure`, and returns each output column indexed by tree, side and level."""
    with (directory / "field.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])
    crownscape("crown-profile", "measure", "field.csv", "-o", "out.csv", *options)
    return read_profile_columns(directory / "out.csv")


def read_profile_columns(path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    names = rows[0].keys() - {"tree", "direction", "plot"}
    return {name: np.array([float(row[name] or "nan") for row in rows]).reshape(-1, 4, 11) for name in names}


def test_interpolation_matches_scipy_pchip(crownscape, tmp_path):
    rng, rows, expected = np.random.default_rng(1), [], []
    for tree, side in itertools.product(range(100), SIDES):
        heights = np.r_[np.sort(rng.choice(np.arange(1, 50) / 50, rng.integers(7), replace=False)), 1]
        # Rounding radii to integers produces constant segments.
        radii = rng.uniform(0.6, 5, len(heights)).round(0 if tree % 3 == 0 else 3)
        rows += [(tree, side, *pair) for pair in zip(heights[::-1], radii[::-1], strict=True)]
        expected.append(PchipInterpolator(np.r_[0, heights], np.r_[0, radii])(LEVELS))
    actual = measure_profiles(crownscape, tmp_path, "tree direction relative_crown_height radius_m", rows)
    assert actual["radius_m"].reshape(-1, 11) == pytest.approx(np.array(expected), abs=5.1e-4)


@pytest.mark.parametrize("allocation", ["bearings", "radii"])
def test_cpci_follows_from_voronoi_neighbours_and_polygon_overlaps(crownscape, tmp_path, allocation):
    rng, tree_count = np.random.default_rng(2), 50
    positions, ground_elevations = rng.uniform(0, 20, (tree_count, 2)), rng.uniform(0, 4, tree_count)
    heights, crown_lengths = rng.uniform(14, 22, tree_count), rng.uniform(7, 12, tree_count)
    radii = rng.uniform(0.8, 1.2, (tree_count, 4, 11)) * rng.uniform(1, 5, (tree_count, 1, 1)) * LEVELS**0.7
    rows = [
        (
            tree,
            SIDES[side],
            level / 10,
            radius,
            *positions[tree],
            ground_elevations[tree],
            heights[tree],
            crown_lengths[tree],
        )
        for (tree, side, level), radius in np.ndenumerate(radii)
    ]
    header = "tree direction rch radius_m x y elevation_m height_m crown_length_m"
    actual = measure_profiles(crownscape, tmp_path, header, rows, "--cpci-by", allocation)

    diagram, hull, neighbours = Voronoi(positions), shapely.MultiPoint(positions).convex_hull, defaultdict(list)
    for first, second in diagram.ridge_points:
        neighbours[first].append(second)
        neighbours[second].append(first)
    mean_radii, depths = radii.mean(axis=1), crown_lengths[:, None] * LEVELS
    elevations = (ground_elevations + heights)[:, None] - depths
    circles = shapely.buffer(shapely.points(positions)[:, None], mean_radii, quad_segs=64)
    overlap_cases = set()
    for tree in range(tree_count):
        corners = diagram.regions[diagram.point_region[tree]]
        is_edge = -1 in corners or not hull.covers(shapely.MultiPoint(diagram.vertices[corners]))
        assert actual["edge"][tree, 0, 0] == is_edge
        if is_edge:
            continue
        assert actual["neighbours"][tree, 0, 0] == len(neighbours[tree])
        layers, sides = np.zeros(11), np.zeros((4, 11))
        for other, level_index, other_level_index in itertools.product(neighbours[tree], range(1, 11), range(1, 11)):
            if abs(elevations[tree, level_index] - elevations[other, other_level_index]) > 2:
                continue
            first, second, offset = (
                circles[tree, level_index],
                circles[other, other_level_index],
                positions[other] - positions[tree],
            )
            area = first.intersection(second).area
            is_large_overlap = np.hypot(*offset) < max(
                mean_radii[tree, level_index], mean_radii[other, other_level_index]
            )
            overlap_cases.add((area > 0, is_large_overlap, first.covers(second), second.covers(first)))
            competition_index = (
                area / first.area * depths[other, other_level_index] * mean_radii[other, other_level_index]
            )
            competition_index /= depths[tree, level_index] * mean_radii[tree, level_index]
            layers[level_index] += competition_index
            by_bearing = np.maximum(DIRECTION_VECTORS @ offset / np.hypot(*offset), 0) ** 2
            by_radii = 1 - radii[tree, :, level_index] / radii[tree, :, level_index].sum()
            sides[:, level_index] += competition_index * (by_bearing if allocation == "bearings" else by_radii)
        assert actual["cpci_layer"][tree, 0] == pytest.approx(layers, rel=2e-3, abs=2e-3)
        assert actual["cpci"][tree] == pytest.approx(sides, rel=2e-3, abs=2e-3)
    # Disjoint circles, a small overlap, a large overlap, and each circle contained in the other.
    assert len(overlap_cases) == 5


def test_measured_heights_match_the_canadian_plots(crownscape, tmp_path, shared):
    directory = shared / "data/lidar/canada"
    crownscape("crown-profile", "measure", directory / "RPine_als_veg.laz", "-o", "out.csv")
    with (directory / "trees.csv").open() as reference_file, (tmp_path / "out.csv").open() as output_file:
        apex_elevations = {
            row["tree_id"]: float(row["apex_z"]) for row in csv.DictReader(reference_file) if row["plot"] == "RPine"
        }
        trees = {row["tree"].split("-")[-1]: row for row in csv.DictReader(output_file)}
    assert len(trees) > 40
    for name, row in trees.items():
        assert float(row["elevation_m"]) + float(row["height_m"]) == pytest.approx(apex_elevations[name], abs=0.02)
