"""TPRN's branching targets. Only synthetic trees have labels for them."""

from __future__ import annotations

from labelled_images import JsonRecord

# The paper's six output branches, by the range of their parameters. A suffix is the branching level.
GROUPS = {
    "[-inf, inf]": ["attraction_up"],
    "[-360, 360]": ["down_angle.1", "down_angle.2", "down_angle_v.1", "curve.1"],
    "[0, 1]": ["raggedness", "prune_width_peak", "bare_limb"],
    "[0, inf]": ["length.2", "clumping", "prune_power_high"],
    "[min, max]": ["branches.1"],
    "[-1, 1]": ["flare"],
}
PARAMETERS = [name for names in GROUPS.values() for name in names]
LIMB_COUNT = 6
BRANCHING_VALUE_COUNT = len(PARAMETERS) + 4 * LIMB_COUNT


def encode_branching(tree: JsonRecord) -> list[float]:
    """The parameters, then for each limb: east and north in crown widths, up in crown depths, radius in stem radii.

    All are NaN where they are unknown.
    """
    if len(tree.get("branch_points_m", [])) < LIMB_COUNT:
        return [float("nan")] * BRANCHING_VALUE_COUNT
    values = []
    for name, _, level in (name.partition(".") for name in PARAMETERS):
        values.append(tree["parameters"][name][int(level)] if level else tree["parameters"][name])
    width_m, base_m = tree["crown_width_m"], tree["crown_base_m"]
    thickest = sorted(tree["branch_points_m"], key=lambda point: -point[3])[:LIMB_COUNT]
    for east, north, up, radius in sorted(thickest, key=lambda point: point[2]):
        relative_height = (up - base_m) / (tree["height_m"] - base_m)
        values += [east / width_m, north / width_m, relative_height, 200 * radius / tree["dbh_cm"]]
    return values
