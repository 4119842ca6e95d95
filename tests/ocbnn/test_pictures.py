import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from ocbnn.quick import regressor, unmixed

from skfairopt.ocbnn import Forbid
from skfairopt.plots import PredictiveBandDisplay

pytestmark = unmixed
EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "ocbnn").glob("*.py"))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_the_band_shows_the_model_and_its_rule_at_the_held_values(patients):
    X, dose, _ = patients
    model = regressor(Forbid(y=(9, None), where={"weight": (100, None), "ward": "east"})).fit(X, dose)
    ax = plt.subplots()[1]
    display = PredictiveBandDisplay.from_estimator(
        model, X, dose, feature="weight", at={"ward": "east"}, n_draws=3, ax=ax
    )
    heavy = display.grid >= 100
    assert display.ax_ is ax
    assert (ax.get_xlabel(), ax.get_ylabel(), len(ax.lines)) == ("weight", "dose", 4)
    assert (display.forbidden[heavy, 0] == (9, np.inf)).all()
    assert np.isnan(display.forbidden[~heavy]).all()
    assert display.line_.get_ydata()[heavy].max() < 9
    assert "forbidden" in ax.get_legend_handles_labels()[1]
    assert ax.get_ylim()[1] < 20

    elsewhere = PredictiveBandDisplay.from_estimator(model, X, feature="weight", at={"ward": "west"})
    assert "forbidden" not in elsewhere.ax_.get_legend_handles_labels()[1]
    with pytest.raises(ValueError, match="feature="):
        PredictiveBandDisplay.from_estimator(model, X)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_examples_draw(path):
    figure = runpy.run_path(str(path))["main"](quick=True)
    assert all(ax.has_data() for ax in figure.axes)


def test_the_band_of_a_coded_category_stays_on_its_codes(patients):
    X, dose, _ = patients
    coded = X.assign(floor=(np.arange(len(X)) % 3 * 2)).astype({"floor": "category"})
    model = regressor().fit(coded, dose)
    assert PredictiveBandDisplay.from_estimator(model, coded, feature="floor").grid.tolist() == [0, 2, 4]


@pytest.mark.parametrize("floor, entries", [(50, 0), (0.9, 1)])
def test_the_legend_names_forbidden_regions_once_and_only_in_view(floor, entries):
    grid, forbidden = np.array([0.0, 1.0]), np.tile([[-np.inf, -50], [floor, 60], [floor, np.inf]], (2, 1, 1))
    display = PredictiveBandDisplay(
        grid=grid, prediction=grid, interval=np.eye(2), forbidden=forbidden
    ).plot()
    assert display.ax_.get_legend_handles_labels()[1].count("forbidden") == entries
