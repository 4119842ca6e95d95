"""A model that a lender can ship.

It earns the most money that the four-fifths rule by age allows. More income never hurts an applicant and a
larger loan never helps. Each decision comes with a risk to price by, and with reasons. It reads
`loans.csv.gz` if given a data folder, and otherwise generates applicants.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from skfairopt import Bands, RateConstrainedClassifier
from skfairopt.plots import ContributionDisplay
from skfairopt.rates import DemographicParity, false_positive_proportion, true_positive_proportion


def generated(n):
    rng = np.random.default_rng(0)
    age = rng.integers(18, 68, n)
    X = pd.DataFrame(
        {"Age": age, "Seniority": rng.binomial(age - 18, 0.3), "Income": rng.lognormal(4.8, 0.5, n)}
    )
    X = X.assign(Amount=rng.lognormal(6.8, 0.5, n), Job=rng.choice(["fixed", "freelance"], n))
    score = 0.15 * X["Seniority"] + 2 * np.log(X["Income"] / X["Amount"]) + 4.5 + (X["Job"] == "fixed")
    return X.assign(Status=np.where(score + rng.logistic(size=n) > 0, "good", "bad"))


def main(quick: bool = False, data: str | None = None):
    loans = generated(2000 if quick else 6000) if data is None else pd.read_csv(f"{data}/loans.csv.gz")
    X, new, y, truth = train_test_split(loans.drop(columns="Status"), loans["Status"], random_state=0)

    # A bad loan loses 60% of its amount, and a good one earns 10%.
    loss = 0.6 * false_positive_proportion(weight="Amount") - 0.1 * true_positive_proportion(weight="Amount")
    model = RateConstrainedClassifier(
        DemographicParity(min_ratio=0.8),
        objective=loss,
        sensitive_columns=Bands("Age", [25, 40]),
        monotonic_cst={"Income": 1, "Seniority": 1, "Amount": -1},
        pos_label="good",
        random_state=0,
    ).fit(X, y)
    print(model.constraint_report())

    approved = model.predict(new) == "good"
    print(
        "Profit on new applicants: "
        f"{(new['Amount'] * np.where(truth == 'good', 0.1, -0.6))[approved].sum():,.0f}"
    )
    declined = new[~approved][:1]
    print(f"One declined applicant's risk of default: {model.predict_risk(declined)[0, 0]:.0%}")

    figure, (one, everyone) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
    ContributionDisplay.from_estimator(model, declined, ax=one).ax_.set_title(
        "Why this applicant was declined"
    )
    ContributionDisplay.from_estimator(model, new, ax=everyone).ax_.set_title("All new applicants")
    return figure


if __name__ == "__main__":
    main(data=sys.argv[1] if len(sys.argv) > 1 else None)
    plt.show()
