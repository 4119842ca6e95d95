"""Twelve public tables as (X, y), from the data folder. A sensitive column is named `group`."""

from pathlib import Path

import numpy as np
import pandas as pd

NAMES = [
    "adult",
    "wages",
    "insurance",
    "flights",
    "telecom",
    "loans",
    "bike",
    "magic",
    "phoneme",
    "chess",
    "satimage",
    "letter",
]


def table(name, folder):
    """Text columns are categories, as boosted trees need. "adult by age" has three groups."""
    X = pd.read_csv(Path(folder) / f"{name.split()[0]}.csv.gz")
    if name.startswith("adult"):
        y, X = X.pop("income") == ">50K", X.drop(columns=["fnlwgt", "split"])
        X["group"] = (
            X.pop("sex") if name == "adult" else pd.cut(X.pop("age"), [0, 30, 45, 200], labels=list("abc"))
        )
    elif name == "wages":
        y, X["group"] = X.pop("realrinc") > 25_000, X.pop("gender")
    elif name == "insurance":
        y, X = X.pop("whi") == "yes", X.drop(columns="wght")
        X["group"] = np.select(
            [X.pop("hispanic") == "yes", X.pop("race") == "black"], ["hispanic", "black"], "other"
        )
    elif name == "flights":
        y, X["group"] = X.pop("arr_delay") > 15, X.pop("origin")
    elif name == "bike":
        y = X["cnt"].median() < X.pop("cnt")
    else:
        column, positive = {"telecom": ("churn", "yes"), "loans": ("Status", "good")}.get(
            name, ("label", None)
        )
        y = X.pop(column) if positive is None else X.pop(column) == positive
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category")), y.to_numpy().astype(int)


def with_folder(sections):
    """These tables have no download, so without a folder their sections are skipped."""
    skip = lambda folder: print("\nNo data folder: this section is skipped.")  # noqa: E731
    return {one.__name__: lambda folder, one=one: (one if folder else skip)(folder) for one in sections}
