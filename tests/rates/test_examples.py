"""Each example at a small size. The assertions read what its picture shows."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def run(name, **options):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](quick=True, **options)


def figures_in(text):
    return [float(figure) for figure in re.findall(r"\d\.\d+", text)]


def lines_of(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_recall_reaches_its_floor_and_goes_little_further():
    free, bounded = (figures_in(ax.get_title())[-2:] for ax in run("rates/recall").axes)
    assert free[0] < 0.75
    assert 0.9 <= bounded[0] < 0.96  # the margin on 160 positives is about 0.04
    assert free[1] < bounded[1] < 0.35


def test_the_mixture_meets_a_bound_that_no_step_does():
    plane = lines_of(run("rates/oscillation").axes[1])
    gaps = plane["steps"][:, 1]
    assert np.abs(gaps).min() > 0.02
    assert np.count_nonzero(np.diff(np.sign(gaps[len(gaps) // 2 :]))) >= 2
    assert len(plane["steps kept by shrink"]) == 2
    error, gap = plane["their mixture"][0]
    assert abs(gap) <= 0.02 + 1e-9
    assert error < 0.35


def test_two_datasets_bring_new_rows_closer_to_the_floor():
    fitted, new, _ = (lines_of(ax) for ax in run("rates/two_datasets").axes)
    assert min(fitted["one dataset"][0, 1], fitted["two datasets"][0, 1]) >= 0.9
    assert new["two datasets"][0, 1] > new["one dataset"][0, 1] + 0.05


def test_training_for_pr_auc_raises_average_precision():
    plain, trained = (figures_in(label)[-1] for label in lines_of(run("rates/pr_auc").axes[1]))
    assert trained > plain


def test_churn_is_bounded_and_buys_accuracy():
    changed, errors = lines_of(run("rates/churn").axes[0])["training rows"].T
    assert (changed[1:3] <= [0.05, 0.15]).all()
    assert changed[3] > 0.15
    assert (np.diff(errors[:3]) < 0).all()


def test_churn_improves_on_compas(data_folder):
    changed, errors = lines_of(run("rates/churn", data=data_folder).axes[0])["training rows"].T
    assert changed[1] <= 0.05
    assert errors[1] < errors[0] - 0.01


def test_every_crossed_cell_is_within_the_gap():
    free, bounded = (line.get_xdata() for line in run("rates/intersections").axes[0].lines)
    assert len(bounded) == 8
    assert np.ptp(bounded) <= 0.05 + 1e-12 < 0.15 < np.ptp(free)
    assert bounded.min() > 0.1


def test_the_cap_lowers_the_error_on_mirrored_digits():
    training, new = (
        [[bar.get_height() for bar in bars] for bars in ax.containers] for ax in run("rates/images").axes[2:]
    )
    assert max(training[1]) <= 0.25 < training[0][1]
    assert new[1][1] < new[0][1] - 0.05


def test_the_demo_names_its_data_and_foresees_the_test_rows(capsys):
    before, after = run("demo").to_dict("records")
    assert after["training gap"] <= 0.05 < 0.1 < before["training gap"]
    assert after["test error"] < before["test error"] + 0.06
    printed = capsys.readouterr().out
    assert "generated" in printed and "What to expect on new rows" in printed
    assert printed.count(f"{after['test gap']:.4f}") >= 2  # the report agrees with the demo's own count


def test_the_lender_makes_a_profit_and_gives_reasons(capsys):
    bars = run("rates/lending").axes[0].patches
    assert sum(bar.get_width() for bar in bars) < 0
    assert int(re.search(r"new applicants: (\S+)", capsys.readouterr().out)[1].replace(",", "")) > 0
