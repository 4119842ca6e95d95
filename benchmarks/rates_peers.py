"""Peers of RateConstrainedClassifier. Each takes encoded rows and returns `predict(X, groups)`."""

import numpy as np
import torch
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

PARITY, ODDS = "DemographicParity", "EqualizedOdds"
SNAKE = {PARITY: "demographic_parity", ODDS: "equalized_odds"}


def encoder():
    """To standardised one-hot float32 input, on which the peers do best."""
    columns = make_column_transformer(
        (SimpleImputer(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(columns, StandardScaler(), FunctionTransformer(np.float32))


def encoded(train, test):
    """Its time is not charged to the peers."""
    return map(encoder().fit(train).transform, (train, test))


def coded(train, test):
    """Numbers, then a code for each category. Boosting fits these faster than one-hot columns."""
    numbers = make_column_selector(dtype_include="number")
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    columns = make_column_transformer(("passthrough", numbers), remainder=codes).fit(train)
    return map(columns.transform, (train, test))


def logistic(seed=0, C=1.0):
    return LogisticRegression(C=C, max_iter=1000)


def boosting(seed=0):
    """For Adult without sex, as `coded` gives it."""
    return HistGradientBoostingClassifier(categorical_features=list(range(5, 12)), random_state=seed)


def reduction(X, y, groups, kind, bound, learner, seed=0):
    """fairlearn's ExponentiatedGradient. Its bound is on each group's distance from the overall rate."""
    from fairlearn import reductions

    names = {
        "EqualOpportunity": "TruePositiveRateParity",
        "PredictiveEquality": "FalsePositiveRateParity",
        "AccuracyParity": "ErrorRateParity",
    }
    moment = getattr(reductions, names.get(kind, kind))(difference_bound=bound)
    model = reductions.ExponentiatedGradient(learner, moment).fit(X, y, sensitive_features=groups)
    return lambda X, groups: model.predict(X, random_state=seed)


def thresholds(X, y, groups, kind, gap, learner, seed=0):
    """fairlearn's ThresholdOptimizer, which aims at a gap of zero."""
    from fairlearn.postprocessing import ThresholdOptimizer

    model = ThresholdOptimizer(estimator=learner, constraints=SNAKE[kind], predict_method="predict_proba")
    model.fit(X.astype(float), y, sensitive_features=groups)
    return lambda X, groups: model.predict(X.astype(float), sensitive_features=groups, random_state=seed)


def error_parity(X, y, groups, kind, gap, learner, seed=0):
    from error_parity import RelaxedThresholdOptimizer

    learner.fit(X, y)
    model = RelaxedThresholdOptimizer(
        predictor=lambda X: learner.predict_proba(X)[:, 1], constraint=SNAKE[kind], tolerance=gap, seed=seed
    )
    model.fit(X, y, group=groups)
    return lambda X, groups: model.predict(X, group=groups)


def oxonfair(X, y, groups, kind, gap, learner, seed=0, infer_groups=False):
    from oxonfair import DataDict, FairPredictor, group_metrics
    from sklearn.base import clone

    guesser = clone(learner).fit(X, groups) if infer_groups else False
    model = FairPredictor(learner.fit(X, y), DataDict(y, X, groups), inferred_groups=guesser)
    metric = group_metrics.demographic_parity if kind == PARITY else group_metrics.equalized_odds_max
    model.fit(group_metrics.accuracy, metric, gap)
    return lambda X, groups: model.predict(DataDict(np.zeros(len(X)), X, groups))


def fairgbm(X, y, groups, kind, gap, multiplier_rate=0.1, seed=0):
    """Equalized odds only: FairGBM has no parity constraint."""
    import fairgbm

    options = {
        "objective": "constrained_cross_entropy",
        "constraint_type": "FPR,FNR",
        "constraint_fpr_tolerance": gap,
        "constraint_fnr_tolerance": gap,
        "multiplier_learning_rate": multiplier_rate,
        "seed": seed,
        "verbose": -1,
    }
    booster = fairgbm.train(options, fairgbm.Dataset(X, y, constraint_group=groups), num_boost_round=100)
    return lambda X, groups: (booster.predict(X) > 0.5).astype(int)


def cooper(X, y, groups, kind, gap, seed=0, steps=400):
    """A hand-written loop: 64 hidden units, sigmoid proxies, and the exact rates for the multipliers."""
    import cooper

    torch.manual_seed(seed)
    X, y, groups = (torch.tensor(array, dtype=torch.float32) for array in (X, y, groups))
    strata = torch.ones(1, len(y)) if kind == PARITY else torch.stack([y, 1 - y])
    sides = [strata * member for member in (groups, 1 - groups)]
    costs = sides[0] / sides[0].mean(1, keepdim=True) - sides[1] / sides[1].mean(1, keepdim=True)
    costs = torch.cat([costs, -costs]).T.contiguous()
    model = torch.nn.Sequential(torch.nn.Linear(X.shape[1], 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))

    class Problem(cooper.ConstrainedMinimizationProblem):
        def __init__(self):
            super().__init__()
            multiplier = cooper.multipliers.DenseMultiplier(num_constraints=costs.shape[1])
            self.gaps = cooper.Constraint(cooper.ConstraintType.INEQUALITY, multiplier=multiplier)

        def compute_cmp_state(self, rows):
            scores = model(X[rows])[:, 0]
            proxy, exact = (
                q @ costs[rows] / len(rows) - gap for q in (scores.sigmoid(), (scores > 0).float())
            )
            state = cooper.ConstraintState(violation=proxy, strict_violation=exact)
            loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, y[rows])
            return cooper.CMPState(loss=loss, observed_constraints={self.gaps: state})

    problem = Problem()
    primal = torch.optim.Adam(model.parameters(), lr=0.01, betas=(0.5, 0.99), weight_decay=3e-4, fused=True)
    dual = torch.optim.SGD(problem.dual_parameters(), lr=0.05, maximize=True)
    optimizer = cooper.optim.SimultaneousOptimizer(problem, primal, dual)
    for step in range(steps):
        primal.param_groups[0]["lr"] = 0.01 * min(1, 2 * (1 - step / steps))
        optimizer.roll(compute_cmp_state_kwargs={"rows": torch.randint(len(y), (512,))})
    return lambda X, groups: (model(torch.tensor(X))[:, 0] > 0).long().numpy()
