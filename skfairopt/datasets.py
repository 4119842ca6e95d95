"""Public data sets, from OpenML or from a folder of `<name>.csv.gz` files.

Every loader takes `folder=None` and returns a `Bunch` with `data` (a raw data frame of the features,
sensitive columns included), `target` and `frame` (every column). docs/datasets.md gives the credits.
"""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_openml
from sklearn.utils import Bunch

__all__ = [
    "load_adult",
    "load_communities",
    "load_compas",
    "load_energy",
    "load_german",
    "load_ionosphere",
    "load_spambase",
]

Folder = str | PathLike[str] | None
_ADULT_TRAINING_ROWS = 32_561


def _load(
    name: str,
    folder: Folder,
    openml_id: int,
    target: str,
    not_features: Sequence[str] = (),
    tidy: Callable[[pd.DataFrame], pd.DataFrame] = lambda frame: frame,
) -> Bunch:
    if folder is None:
        fetched = fetch_openml(data_id=openml_id, as_frame=True)
        frame = tidy(fetched.frame.rename(columns={fetched.target.name: target}))
    else:
        frame = pd.read_csv(Path(folder) / f"{name}.csv.gz")
    data = frame.drop(columns=[target, *not_features], errors="ignore")
    return Bunch(data=data, target=frame[target], frame=frame)


def load_adult(folder: Folder = None) -> Bunch:
    """Census income: 48,842 people, labelled ">50K" or "<=50K".

    `train` marks the original training rows. The census weight `fnlwgt` is in `frame` only.
    """
    adult = _load("adult", folder, 1590, "income", ["fnlwgt", "split"], _tidy_adult)
    adult.train = (adult.frame["split"] == "train").to_numpy()
    return adult


def _tidy_adult(frame: pd.DataFrame) -> pd.DataFrame:
    # OpenML joins the two original files without marking them; this row opens the training file.
    first = np.flatnonzero((frame["fnlwgt"] == 77_516) & (frame["age"] == 39))[0]
    position = np.arange(len(frame))
    frame = frame.iloc[np.roll(position, -first)].reset_index(drop=True)
    frame = frame.rename(columns=lambda name: name.replace("-", "_"))
    return frame.assign(split=np.where(position < _ADULT_TRAINING_ROWS, "train", "test"))


def load_compas(folder: Folder = None) -> Bunch:
    """ProPublica's two-year recidivism data, labelled 1 or 0.

    COMPAS's own `decile_score` and `score_text` are in `frame` only. OpenML's copy lacks them, and keeps
    just the African-American and Caucasian defendants.
    """
    return _load("compas", folder, 42193, "two_year_recid", ["decile_score", "score_text"], _tidy_compas)


def _tidy_compas(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.astype(float).astype(int)
    for name in ("age_cat", "race", "c_charge_degree"):
        dummies = frame.filter(regex=f"^{name}_")
        values = dummies.idxmax(axis=1).str.removeprefix(f"{name}_")
        frame = frame.drop(columns=dummies.columns).assign(**{name: values})
    return frame


def load_communities(folder: Folder = None) -> Bunch:
    """Communities and Crime: 1,994 US communities, with a violent crime rate scaled to [0, 1]."""
    places = ["state", "county", "community", "communityname", "fold"]
    return _load("communities", folder, 315, "ViolentCrimesPerPop", places)


def load_german(folder: Folder = None) -> Bunch:
    """German credit: 1,000 loans, labelled "good" or "bad". Its codes for sex are disputed; use `age`."""
    return _load("german", folder, 31, "credit")


def load_ionosphere(folder: Folder = None) -> Bunch:
    """351 radar returns, labelled "good" or "bad"."""
    names = {"g": "good", "b": "bad"}
    return _load("ionosphere", folder, 59, "label", (), lambda f: f.assign(label=f["label"].map(names)))


def load_spambase(folder: Folder = None) -> Bunch:
    """4,601 e-mails, labelled 1 for spam. The rows are sorted by label."""
    return _load("spambase", folder, 44, "spam", (), lambda frame: frame.astype({"spam": int}))


def load_energy(folder: Folder = None) -> Bunch:
    """768 simulated buildings and their heating load. The cooling load is in `frame` only."""
    return _load("energy", folder, 44960, "heating_load", ["cooling_load"])
