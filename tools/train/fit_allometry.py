"""Fit each built-in species' height and crown width curves, and write them into its file."""

from __future__ import annotations

import argparse
import csv
import re
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np

SPECIES_DIRECTORY = Path(__file__).parents[2] / "assets" / "species"
MIN_TREE_COUNT = 60
# A curve fitted on young plantations alone extrapolates poorly to mature trees.
MATURE_DBH_CM, MIN_MATURE_COUNT = 30, 10
# Saplings outnumber the canopy trees that an image shows, and follow other curves.
MIN_DBH_CM = 6
CONIFER_GENERA = {
    *("Abies", "Calocedrus", "Chamaecyparis", "Cryptomeria", "Juniperus", "Larix", "Picea", "Pinus", "Pseudotsuga"),
    *("Taxodium", "Taxus", "Thuja", "Tsuga"),
}


class Tree(NamedTuple):
    species: str
    table: str
    dbh_cm: float
    height_m: float
    crown_width_m: float


def read_trees(table_directory: Path) -> list[Tree]:
    with (table_directory / "neon_allometry.csv").open() as neon, (table_directory / "baad.csv").open() as baad:
        rows = [(row[3], "NEON", *row[5:8]) for row in csv.reader(neon)]
        rows += [
            (row["species"], "BAAD", row["dbh_cm"], row["height_m"], row["crown_width_m"])
            for row in csv.DictReader(baad)
        ]
    trees = [Tree(name, table, *(float(size or 0) for size in sizes)) for name, table, *sizes in rows]
    return [tree for tree in trees if tree.dbh_cm >= MIN_DBH_CM and tree.height_m > 2]


def select_closest_taxon(trees: list[Tree], latin_name: str, is_conifer: bool) -> tuple[list[Tree], str]:
    """The trees of the species if there are enough, else of its genus, else of its group."""
    for name in (latin_name, latin_name.partition(" ")[0]) if latin_name else ():
        taxon_trees = [tree for tree in trees if tree.species.startswith(name)]
        if (
            len(taxon_trees) >= MIN_TREE_COUNT
            and sum(tree.dbh_cm >= MATURE_DBH_CM for tree in taxon_trees) >= MIN_MATURE_COUNT
        ):
            break
    else:
        name = "all conifers" if is_conifer else "all broadleaves"
        taxon_trees = [tree for tree in trees if (tree.species.partition(" ")[0] in CONIFER_GENERA) == is_conifer]
    return (
        taxon_trees,
        f"{len(taxon_trees):,} trees of {name} ({', '.join(sorted({tree.table for tree in taxon_trees}))})",
    )


def fit_allometry(trees: list[Tree], latin_name: str, is_conifer: bool) -> str:
    height_trees, height_source = select_closest_taxon(trees, latin_name, is_conifer)
    dbh, height = np.array([(tree.dbh_cm, tree.height_m) for tree in height_trees]).T
    # Näslund's curve is linear in these variables; the weights convert its residuals to height errors.
    slope, intercept = np.polyfit(dbh, dbh / np.sqrt(height - 1.3), 1, w=(height - 1.3) ** 0.75 / np.sqrt(dbh))
    width_trees, width_source = select_closest_taxon(
        [tree for tree in trees if tree.crown_width_m > 0], latin_name, is_conifer
    )
    log_dbh, log_width = np.log([(tree.dbh_cm, tree.crown_width_m) for tree in width_trees]).T
    exponent, log_factor = np.polyfit(log_dbh, log_width, 1)
    return (
        f'source = "Height: {height_source}. Crown width: {width_source}."\n'
        f"height = [{intercept:.3f}, {slope:.4f}]\ncrown_width = [{np.exp(log_factor):.3f}, {exponent:.3f}]\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the directory of neon_allometry.csv and baad.csv")
    trees = read_trees(parser.parse_args().tables)
    for path in sorted(SPECIES_DIRECTORY.glob("*.toml")):
        text = path.read_text()
        species = tomllib.loads(text)
        if species["group"] != "palm":
            fitted = fit_allometry(trees, species.get("latin", ""), species["group"] != "broadleaf")
            path.write_text(re.sub(r"(?s)(?<=\[allometry\]\n).*(?=crown_ratio)", fitted, text))


if __name__ == "__main__":
    main()
