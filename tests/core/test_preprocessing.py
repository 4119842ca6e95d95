import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import sparse

from skfairopt._core.storage import pack, unpack
from skfairopt._data.encoding import Ramps
from skfairopt._data.preprocessing import fit_preprocessing
from skfairopt._data.table import Table

N = 200


@pytest.fixture
def clean():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "income": np.where(rng.random(N) < 0.1, np.nan, rng.lognormal(10, 1, N).round(2)),
            "children": rng.integers(0, 5, N),
            "owner": rng.random(N) < 0.5,
            "job": rng.choice(["clerk", "nurse", "smith", None], N),
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, N), "D"),
        }
    )


def fit(X):
    return fit_preprocessing("auto", Table(X), None, ramps=Ramps())


MESSES = {
    "nullable": lambda X: X.convert_dtypes(),
    "arrow types": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "arrow table": pa.Table.from_pandas,
    "polars": pl.from_pandas,
    "objects": lambda X: X.astype(object),
    "text": lambda X: X.astype(str).where(X.notna(), ""),
    "marked gaps": lambda X: X.assign(income=X.income.astype(str).where(X.income.notna(), "?")),
    "categorical": lambda X: X.assign(job=pd.Categorical(X.job, ["smith", "unused", "nurse", "clerk"])),
    "padded": lambda X: X.assign(job=" " + X.job),
    "dates": lambda X: X.assign(since=X.since.dt.date),
    "time zone": lambda X: X.assign(since=X.since.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "useless": lambda X: X.assign(user_id=range(N), name=[f"p{i}" for i in range(N)], one=1, none=np.nan),
    "index": lambda X: X.set_axis([7] * N),
}


@pytest.mark.parametrize("mess", MESSES)
def test_messy_data_encodes_like_clean_data(clean, mess):
    preprocessing, expected = fit(clean)
    messy = MESSES[mess](clean)
    assert torch.equal(fit(messy)[1][:], expected[:])
    assert torch.equal(preprocessing.transform(preprocessing.read(messy, "Model"))[:], expected[:])


def test_columns_are_matched_by_name_and_rows_encode_alone(clean):
    preprocessing, expected = fit(clean)
    preprocessing = unpack(pickle.loads(pickle.dumps(pack(preprocessing))))
    row = preprocessing.read(clean.iloc[[5], ::-1], "Model")
    assert torch.equal(preprocessing.transform(row)[:], expected[5:6])
    with pytest.raises(ValueError, match=r"lacks columns.*job"):
        preprocessing.read(clean.drop(columns="job"), "Model")


def test_ramps_are_centred_and_span_their_gain():
    features = fit(np.random.default_rng(0).exponential(size=(1000, 1)))[1][:][:, 1:]
    assert features.shape[1] == 16
    np.testing.assert_allclose(features.mean(0), 0, atol=1e-4)
    np.testing.assert_allclose(features.amax(0) - features.amin(0), 1, atol=1e-4)


def test_rare_categories_are_not_kept(clean):
    clean.loc[:2, "job"] = "Lord Chancellor"
    assert b"Chancellor" not in pickle.dumps(pack(fit(clean)[0]))


def test_sparse_input_matches_dense_until_it_is_wide():
    narrow = sparse.random_array((50, 8), density=0.4, random_state=0)
    assert torch.equal(fit(narrow)[1][:], fit(narrow.toarray())[1][:])
    assert fit(sparse.random_array((50, 5000), density=0.01, random_state=0))[1][:].is_sparse


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([np.inf, *range(N - 1)], "'x' contains infinity"),
        ([f"{i},000" for i in range(N)], "'x' looks like numbers"),
        (["twelve", *map(str, range(N - 1))], "'twelve'"),
    ],
)
def test_unreadable_columns_are_named(clean, values, message):
    with pytest.raises(ValueError, match=message):
        fit(clean.assign(x=values))


def test_an_identifier_is_dropped_but_a_price_index_is_not():
    numbers = np.random.default_rng(0).permutation(N)
    X = pd.DataFrame(dict.fromkeys(["index", "customer_id", "userID", "Unnamed: 0", "price_index"], numbers))
    assert fit(X)[0].encoder.columns == ["price_index"]
