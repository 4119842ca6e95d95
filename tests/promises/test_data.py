"""Data as people keep it gives the result of clean data, or an error that names the cause."""

import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from ocbnn.quick import classifier, regressor, unmixed
from promises.models import KINDS, PREDICTIVE, make, output, rows_for
from scipy import sparse
from skorch.callbacks import Callback

from skfairopt import RateConstrainedClassifier
from skfairopt.ocbnn import Allow, Forbid
from skfairopt.rates import DemographicParity, EqualizedOdds

pytestmark = unmixed


def as_text(X):
    return X.map(lambda value: "" if pd.isna(value) else str(value))


def read_only(values):
    values = np.array(values)
    values.flags.writeable = False
    return values


def with_useless_columns(X):
    numbers = np.random.default_rng(0).permutation(len(X))
    useless = {
        "customer_id": np.where(numbers, numbers + 1000, np.nan),
        "email": [f"person{number}@example.org" for number in numbers],
        "token": [uuid.UUID(int=int(number)) for number in numbers],
        "country": "NL",
        "version": 3,
        "notes": None,
        "bonus": np.nan,
    }
    return X.assign(**useless)


FRAMES = {
    "nullable": lambda X: X.convert_dtypes(),
    "arrow types": lambda X: X.convert_dtypes(dtype_backend="pyarrow").astype({"since": "date32[pyarrow]"}),
    "categorical": lambda X: X.astype(dict.fromkeys(["job", "sex", "income", "since"], "category")),
    "objects": lambda X: X.astype(object).assign(since=X["since"].dt.date, age=X["age"].map(Decimal)),
    "flags as numbers, zoned dates": lambda X: X.assign(
        owner=X["owner"] * 1.0, since=X["since"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ),
    "periods": lambda X: X.assign(since=X["since"].dt.to_period("D")),
    "text": as_text,
    "useless columns": with_useless_columns,
    "shuffled index": lambda X: X.set_axis(np.random.default_rng(0).permutation(len(X))),
    "repeated index": lambda X: X.set_axis(np.arange(len(X)) % 3),
    "polars": lambda X: pl.from_pandas(X).with_columns(
        pl.col("since").dt.date(), pl.col("job").cast(pl.Categorical)
    ),
    "arrow table": pa.Table.from_pandas,
}
ARRAYS = {
    "read-only": read_only,
    "fortran": np.asfortranarray,
    "lists": np.ndarray.tolist,
    "text": lambda X: X.astype(str),
    "sparse": sparse.coo_array,
    "sparse frame": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
}


@pytest.mark.parametrize("form", FRAMES)
@pytest.mark.parametrize("kind", PREDICTIVE)
def test_any_form_of_a_frame_gives_the_clean_result(kind, form, fitted):
    keep, (X, y), new = FRAMES[form], rows_for(kind), rows_for(kind, 60, seed=1)[0]
    expected, messy = output(fitted(kind), new), keep(X)
    model = make(kind).fit(messy, y.set_axis(messy.index) if "index" in form else y)
    for one, rows in ((model, keep(new)), (model, new), (fitted(kind), keep(new))):
        np.testing.assert_allclose(output(one, rows), expected, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_any_form_of_an_array_gives_the_clean_result(kind):
    X, y = rows_for(kind)
    model = make(kind)
    if kind != "solver":
        X = np.c_[X["score"].fillna(0), X["owner"], X["age"], X["sex"] == "male"]
        changes = {
            "rates": {"constraints": DemographicParity(0.1), "sensitive_columns": 3},
            "cfair": {"sensitive_columns": 3},
            "regressor": {"constraints__where": {2: (30, 50)}},
            "classifier": {"constraints__where": {2: (30, 50)}},
        }
        model.set_params(**changes[kind])
    expected = output(model.fit(X, y), X[:20])
    for form, keep in ARRAYS.items():
        model.fit(keep(X), None if y is None else read_only(y))
        np.testing.assert_allclose(output(model, keep(X[:20])), expected, atol=1e-4, err_msg=form)


@pytest.mark.parametrize("kind", PREDICTIVE)
def test_any_form_of_the_target_gives_the_clean_result(kind, fitted):
    X, y = rows_for(kind)
    forms = [y.convert_dtypes(dtype_backend="pyarrow"), pl.from_pandas(y), y.astype("category"), y.tolist()]
    for kept in forms:
        np.testing.assert_array_equal(output(make(kind).fit(X, kept), X), output(fitted(kind), X))


@pytest.mark.parametrize("kind", PREDICTIVE)
def test_columns_go_by_name_and_the_input_is_left_alone(kind, fitted):
    X, y = rows_for(kind)
    backwards = X.iloc[:, ::-1].copy()
    for model in (fitted(kind), make(kind).fit(backwards, y)):
        np.testing.assert_array_equal(output(model, backwards), output(model, X))
    pd.testing.assert_frame_equal(backwards, rows_for(kind)[0].iloc[:, ::-1])


@pytest.mark.parametrize("kind", PREDICTIVE)
def test_new_categories_are_all_alike_and_a_gap_may_fill_a_batch(kind, fitted):
    model, X = fitted(kind), rows_for(kind, 20, seed=1)[0]
    pilot, judge, smith, shouted = (
        output(model, X.assign(job=job)) for job in ("pilot", "judge", "smith", " SMITH")
    )
    assert np.array_equal(pilot, judge) and np.array_equal(smith, shouted)
    assert np.isfinite(pilot).all() and not np.array_equal(pilot, smith)
    blank = output(model, X.assign(score=None, job=np.nan, since=pd.NaT))
    np.testing.assert_array_equal(blank, output(model, X.assign(score=np.nan, job="", since=None)))


DAMAGED = {
    "'income'.*'unknown'": lambda X: X.assign(income=["unknown", *X["income"][1:]]),
    "'income'.*,": lambda X: X.assign(income=X["income"].map("{:,.2f}".format)),
    "'income' contains infinity": lambda X: X.assign(income=[np.inf, *X["income"][1:]]),
    r"'since'.*\d/\d": lambda X: X.assign(since=X["since"].dt.strftime("%d/%m/%Y")),
    "'job' holds a list": lambda X: X.assign(job=[[job] for job in X["job"]]),
    "several columns named.*'income'": lambda X: X.rename(columns={"score": "income"}),
    "'age'": lambda X: X.drop(columns="age"),
    "collect": lambda X: pl.from_pandas(X).lazy(),
    "0 sample": lambda X: X[:0],
}


@pytest.mark.parametrize("kind", PREDICTIVE)
def test_damage_is_named_at_fit_and_at_predict(kind, fitted):
    X, y = rows_for(kind)
    for cause, damage in DAMAGED.items():
        if (kind, cause) not in [("rates", "'age'"), ("cfair", "'age'")]:
            with pytest.raises((ValueError, TypeError), match=cause):
                make(kind).fit(damage(X), y)
        if (kind, cause) != ("rates", "'age'"):  # a sensitive column there, which predict does not need
            with pytest.raises((ValueError, TypeError), match=cause):
                fitted(kind).predict(damage(X))


@pytest.mark.parametrize("kind", PREDICTIVE)
def test_groups_that_differ_only_in_case_or_spacing_are_ambiguous(kind, fitted):
    X, y = rows_for(kind)
    X.loc[0, ["sex", "job"]] = "Male ", "Clerk"
    with pytest.raises(ValueError, match=r"('Male '|'Clerk').*ambiguous"):
        make(kind).fit(X, y)
    if kind in ("regressor", "classifier"):
        with pytest.raises(ValueError, match=r"'Clerk'.*ambiguous"):
            fitted(kind).predict(X)


class NeverTrains(Callback):
    def on_train_begin(self, net, **_):
        pytest.fail("Training began.")


def test_limits_are_enforced_before_training():
    rows = np.arange(6000)
    X = pd.DataFrame({"x": np.sin(rows), "town": rows // 4, "county": rows // 6, "sex": rows % 2})
    X, y = X.astype({"town": "category", "county": "category"}), rows % 3
    many = [EqualizedOdds(0.1, by="county", where={"x": (-2 - low, None)}) for low in range(12)]
    cases = [
        (make("cfair").set_params(sensitive_columns="town"), y, "1500 groups; the limit is 1000"),
        (make("cfair").set_params(sensitive_columns="county"), rows % 11, "the limit is 10000"),
        (make("cfair"), rows // 2, "3000 classes; the limit is 1000"),
        (RateConstrainedClassifier(DemographicParity(0.1, by=["county", "sex"])), y, "2000 groups"),
        (RateConstrainedClassifier(many), y, "limit of 20000"),
        (regressor([Allow(y=(-low, None)) for low in range(201)]), y, "limit.*200"),
        (classifier([Forbid(classes=[0], where={"x": (low, None)}) for low in range(201)]), y, "limit.*200"),
    ]
    for model, labels, message in cases:
        with pytest.raises(ValueError, match=message):
            model.set_params(callbacks=[NeverTrains()]).fit(X, labels)
