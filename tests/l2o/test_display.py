import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

from skfairopt import L2OSolver
from skfairopt.plots import ConvergenceDisplay


def test_it_draws_the_median_error_of_each_rule_on_the_given_axes(toy, judge):
    ax, B = Figure().subplots(), toy.signals[:9]
    for rule in ("fista", "bb"):
        solver = L2OSolver(toy.matrix, rule=rule).fit(B)
        display = ConvergenceDisplay.from_estimator(solver, B, ax=ax)
    assert display.ax_ is ax and ax.get_yscale() == "log"
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["FISTA", "BarzilaiBorwein"]
    ends = [
        np.median(judge.lasso_gap(toy.matrix, B, x, 0.1)) for x in (np.zeros((9, 40)), solver.transform(B))
    ]
    np.testing.assert_allclose(display.line_.get_ydata()[[0, -1]], ends, rtol=1e-5)

    optimum = solver.solve(B).objective
    display = ConvergenceDisplay.from_estimator(solver, B, optimum=optimum, ax=ax)
    assert display.line_.get_ydata()[0] == pytest.approx(np.median((B**2).sum(axis=1) / 2 / optimum - 1))
    with pytest.raises(ValueError, match="history=True"):
        ConvergenceDisplay.from_solution(solver.solve(B))


def test_diverged_problems_count_as_the_worst():
    display = ConvergenceDisplay(np.array([[0.0], [0.5], [np.nan]])).plot(Figure().subplots())
    assert display.line_.get_ydata().tolist() == [0.5]


@pytest.mark.parametrize(
    "name, curves",
    [
        ("toy", [2, 3]),
        ("all_rules", [9, 7]),
        ("shifts", [3, 3]),
        ("real_data", [3]),
        ("ablations", [3, 4, 6]),
    ],
)
def test_each_example_draws_all_its_curves(name, curves):
    plt.switch_backend("agg")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "l2o" / f"{name}.py"))
    figure = example["main"](quick=True)
    plt.close(figure)
    panels = [ax.get_legend_handles_labels()[0] for ax in figure.axes]
    assert [len(lines) for lines in panels] == curves
    assert all(np.isfinite(line.get_ydata()).all() for lines in panels for line in lines)


def test_the_denoising_example_brings_both_pictures_closer_to_the_clean_one():
    plt.switch_backend("agg")
    figure = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "l2o" / "denoising.py"))["main"](
        quick=True
    )
    plt.close(figure)
    noisy, denoised, holed, filled = (float(ax.get_title().split()[-2]) for ax in figure.axes)
    assert denoised > noisy + 3 and filled > holed + 3
