import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError

from skfairopt.plots import GroupRatesDisplay, TradeoffDisplay, TrainingDisplay


def test_group_rates(fair, test):
    X, y = test
    display = GroupRatesDisplay.from_estimator(fair, X, y, ax=Figure().subplots())
    shares = X.assign(hired=fair.predict(X) == "yes").groupby("sex")["hired"].mean()
    assert list(display.errorbars_[0][0].get_xdata()) == pytest.approx(shares.tolist())
    assert display.ax_.get_yticklabels()[0].get_text() == f"female (n = {(X['sex'] == 'female').sum():,})"
    with pytest.raises(ValueError, match="Unknown rate"):
        display.plot(display.ax_, rates="recal")


def test_group_names_are_not_mathematics_and_rates_may_be_undefined():
    options = {"sensitive_features": ["$1_$", "$1_$", "b", "b"], "ax": Figure().subplots()}
    display = GroupRatesDisplay.from_predictions([0, 1, 0, 2], [0, 1, 1, 2], rates="recall", **options)
    display.figure_.draw_without_rendering()
    assert len(display.errorbars_) == 3


def test_tradeoff(quick, train):
    display = TradeoffDisplay.from_estimator(
        quick(), *train, [0.3, 0.05], cv=2, name="ours", ax=Figure().subplots()
    )
    curve = display.curve[::-1]
    assert display.errorbar_[0].get_xydata().tolist() == curve.iloc[:, [0, 2]].to_numpy().tolist()
    display.plot(Figure().subplots(), against="value")
    assert list(display.errorbar_[0].get_xdata()) == curve["value"].tolist()
    assert display.ax_.get_xlabel() == "Held-out DemographicParity gap"


def test_training(fair, plain, quick):
    display = TrainingDisplay.from_estimator(fair, ax=Figure().subplots(2))
    for lines, key in zip(display.lines_, ("violations", "multipliers"), strict=True):
        assert lines[0].get_ydata().tolist() == np.ravel(fair.history_[:, key]).tolist()
    with pytest.raises(ValueError, match="with constraints"):
        TrainingDisplay.from_estimator(plain)
    with pytest.raises(NotFittedError):
        TrainingDisplay.from_estimator(quick())
