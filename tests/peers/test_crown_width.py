"""Compares the crown width module with NumPy, and with R if installed."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

R_SCRIPT = Path(__file__).parents[2] / "tools/bench/crown_width.R"
FIXED = np.array([5.9724, -0.1591, 3.9054, 0.0029, -0.0966])
COVARIANCE, SIGMA2 = np.array([[0.8562, 0.0129], [0.0129, 0.0004]]), 0.2364
COLUMNS = "plot,dbh_cm,dq_cm,hdom_m,crown_width_m"


def predict_width(effects, trees):
    b0, b1, b2, b3, b4 = FIXED + [effects[0], 0, 0, 0, effects[1]]
    return b0 / (1 + np.exp((b1 + b3 * trees[:, 2]) * trees[:, 1] + b2 + b4 * trees[:, 3]))


def write_larch_table(directory, plots, count):
    rng, parts = np.random.default_rng(5), []
    for plot in range(plots):
        dq, hdom = rng.uniform(15, 35), rng.uniform(18, 28)
        trees = np.array([[plot, dq * fraction, dq, hdom, 0] for fraction in rng.uniform(0.5, 1.7, count)])
        trees[:, 4] = predict_width(rng.multivariate_normal([0, 0], COVARIANCE), trees) + rng.normal(0, 0.3, count)
        parts.append(trees)
    np.savetxt(directory / "trees.csv", np.vstack(parts), "%.10g", ",", header=COLUMNS, comments="")
    return parts


def test_plot_effects_solve_the_papers_equation_5(crownscape, tmp_path):
    plots = write_larch_table(tmp_path, 12, 5)
    crownscape("crown-width", "predict", "trees.csv", "--model", "dahurian-larch", "-o", "out.csv")
    expected = []
    for trees in plots:
        effects = np.zeros(2)
        for _ in range(100):
            z = (
                np.array(
                    [predict_width(effects + d, trees) - predict_width(effects - d, trees) for d in 1e-6 * np.eye(2)]
                ).T
                / 2e-6
            )
            working = trees[:, 4] - predict_width(effects, trees) + z @ effects
            effects = COVARIANCE @ z.T @ np.linalg.solve(z @ COVARIANCE @ z.T + SIGMA2 * np.eye(5), working)
        expected.extend(predict_width(effects, trees))
    ours = [float(row["predicted_crown_width_m"]) for row in csv.DictReader((tmp_path / "out.csv").open())]
    assert ours == pytest.approx(expected, abs=0.001)


def test_validation_leaves_out_the_plot_and_the_tree(crownscape, tmp_path):
    plots = write_larch_table(tmp_path, 6, 14)
    scores = crownscape("crown-width", "validate", "trees.csv", "--base", "linear", "--covariates")["scores"]
    for size in (1, 4, 10):
        errors = []
        for index, trees in enumerate(plots):
            rest, trees = np.vstack(plots[:index] + plots[index + 1 :]), trees[np.argsort(-trees[:, 1])]
            line = np.polyval(np.polyfit(rest[:, 1], rest[:, 4], 1), trees[:, 1])
            for tree in range(len(trees)):
                sample = np.delete(np.arange(len(trees)), tree)[:size]
                ratio = line[sample] @ trees[sample, 4] / (line[sample] @ line[sample])
                errors.append(ratio * line[tree] - trees[tree, 4])
        [score] = [s for s in scores if (s["method"], s["design"], s["sample_trees"]) == ("ratio", "thickest", size)]
        assert score["rmse_m"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), abs=1e-4)
        assert score["mae_m"] == pytest.approx(np.mean(np.abs(errors)), abs=1e-4)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R with nlme and quantreg")
def test_fits_and_standard_errors_match_r(crownscape, tmp_path):
    write_larch_table(tmp_path, 30, 25)
    ours = crownscape("crown-width", "fit", "trees.csv", "--paper")["models"]
    theirs = json.loads(subprocess.check_output(["Rscript", R_SCRIPT, tmp_path / "trees.csv", "1"]))
    for model in ("generalized", "mixed"):
        assert [ours[model][f"b{index}_se"] for index in range(5)] == pytest.approx(theirs[f"{model}_se"], rel=0.01)
    assert ours["mixed"]["log_likelihood"] == pytest.approx(theirs["log_likelihood"], abs=0.1)
    for tenth, loss in enumerate(theirs["pinball_losses"], 1):
        assert ours[f"quantile_0.{tenth}"]["pinball_loss"] <= 1.001 * loss
