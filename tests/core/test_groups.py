import numpy as np
import pandas as pd
import pytest

from skfairopt import Bands, Pool
from skfairopt._data.groups import Sensitive, hidden_columns
from skfairopt._data.selection import select
from skfairopt._data.table import Table

X = pd.DataFrame(
    {
        "age": [24, 25, 60, 9, 59, 30],
        "sex": ["m", "f", "f", "m", "m", "f"],
        "race": ["c", "a", "b", "a", "Other", "a"],
        "rate": np.array([0.1, 0.2, np.nan, 0.3, 0.05, 0.1], dtype=np.float32),
        "job": ["cook", None, "smith", "cook", " ", "clerk"],
        "code": [1.0, 2.0, 1.0, np.nan, 3.0, 2.0],
        "day": pd.date_range("2024-01-30", periods=6),
    }
)


def groups_of(columns=None, features=None, by=None, table=X):
    """The groups' names in order, and each row's name."""
    groups = Sensitive(Table(table), columns, features).groups(by)
    return groups.names, [groups.names[code] for code in groups.codes]


def test_columns_are_crossed_by_name_or_position_or_given_apart():
    pairs = list(zip(X["sex"], X["race"], strict=True))
    both = X[["sex", "race"]]
    for way in (["sex", "race"], None), ([1, -5], None), (None, both), (None, both.to_numpy()):
        assert groups_of(*way) == (sorted(set(pairs)), pairs)
    assert groups_of(["sex", "race"], by="sex") == (["f", "m"], X["sex"].tolist())


def test_a_value_on_an_edge_is_in_the_band_above():
    names = ["age < 25", "25 <= age < 60", "age >= 60"]
    expected = (names, [names[band] for band in (0, 1, 2, 0, 1, 1)])
    assert groups_of(Bands("age", [25, 60])) == expected
    assert groups_of(["sex", Bands("age", [25, 60])], by="age") == expected
    assert groups_of({"age": [25, 60]}, X["age"].astype(str), table=X[["sex"]]) == expected
    assert groups_of(Bands("pay", [1234567]), table=pd.DataFrame({"pay": [0]}))[0] == ["pay < 1234567"]


def test_the_intervals_of_pandas_cut_are_groups_in_their_order():
    bands = pd.cut(X["age"], [0, 9, 25, 100])
    assert groups_of(features=bands) == (bands.cat.categories.tolist(), bands.tolist())


def test_pooling_merges_values_and_mends_what_would_be_refused():
    assert groups_of(Pool("race", {"b", "c"}))[1] == ["Other", "a", "Other", "a", "Other", "a"]
    towns = pd.DataFrame({"town": ["Ely", "ely", *(f"town {number}" for number in range(1500))]})
    assert groups_of(Pool("town", towns["town"][1:]), table=towns)[0] == ["Ely", "Other"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Groups are needed"),
        ({"columns": "gender"}, "Unknown column 'gender'"),
        ({"columns": "job"}, "'job' has 2 missing values"),
        ({"columns": Bands("age", [60, 25])}, "increasing edges"),
        ({"columns": "sex", "features": X["race"]}, "Use one of them"),
        ({"features": X["sex"][::-1]}, "index of sensitive_features differs"),
        ({"features": ["m", "f"]}, "X has 6 rows and sensitive_features has 2"),
        ({"features": [1, "1", 2, 2, 2, 2]}, "both 1 and '1'"),
        ({"columns": 0, "table": np.arange(18, 70)[:, None]}, "looks continuous"),
    ],
)
def test_senseless_groups_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        groups_of(**arguments)


@pytest.mark.parametrize(
    ("use", "hidden"), [(False, ["sex", "age"]), (True, []), ("age", ["sex"]), ([1], ["age"])]
)
def test_sensitive_columns_are_hidden_unless_used(use, hidden):
    sensitive = Sensitive(Table(X), "sex").columns_in_table(by=Bands("age", [25]))
    assert hidden_columns(Table(X), sensitive, use) == hidden


@pytest.mark.parametrize(
    ("where", "chosen", "undecided"),
    [
        (None, [0, 1, 2, 3, 4, 5], []),
        ({"age": (25, 59)}, [1, 4, 5], []),
        ({0: (None, 24), "sex": "m"}, [0, 3], []),
        ({"rate": (0.05, 0.1)}, [0, 4, 5], [2]),
        ({"job": ["cook", "clerk"]}, [0, 3, 5], [1, 4]),
        ({"code": range(2, 4)}, [1, 4, 5], [3]),
        ({"code": ["1", "3.0"]}, [0, 2, 4], [3]),
        ({"day": ("2024-02-01", pd.Timestamp("2024-02-02"))}, [2, 3], []),
        ({"rate": lambda rate: rate > 0.15}, [1, 3], [2]),
        (lambda X: X["age"] > 50, [2, 4], []),
    ],
)
def test_selections(where, chosen, undecided):
    assert np.flatnonzero(select(Table(X), where, strict=True)).tolist() == chosen
    assert np.flatnonzero(select(Table(X), where, missing=True)).tolist() == sorted(chosen + undecided)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"age": (60, 25)}, "low <= high"),
        ({"job": ("cook", "clerk")}, "Give categories as a list"),
        ({"job": (0, 1)}, "'job' must hold numbers"),
        ({"job": "coock"}, "No rows have 'job' equal to 'coock'"),
        (lambda X: X["age"], "one boolean per row"),
        (X["age"] > 50, "name columns, not rows"),
    ],
)
def test_senseless_selections_are_refused(where, message):
    with pytest.raises((ValueError, TypeError), match=message):
        select(Table(X), where, strict=True)


def test_a_selection_does_not_skip_rows_in_another_spelling():
    table = Table(pd.DataFrame({"job": ["head cook", "Head  Cook", "clerk"]}))
    with pytest.raises(ValueError, match="ambiguous"):
        select(table, {"job": "head cook"})
    assert select(table, {"job": ["head cook", "Head  Cook"]}).tolist() == [True, True, False]
