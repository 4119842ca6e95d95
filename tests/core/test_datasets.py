import pandas as pd
import pytest
from sklearn.utils import Bunch

from skfairopt import datasets

# The target, and the columns that would leak it or name the row.
TABLES = {
    "adult": ("income", ["fnlwgt", "split"]),
    "compas": ("two_year_recid", ["decile_score", "score_text"]),
    "communities": ("ViolentCrimesPerPop", ["state", "county", "community", "communityname", "fold"]),
    "german": ("credit", []),
    "ionosphere": ("label", []),
    "spambase": ("spam", []),
    "energy": ("heating_load", ["cooling_load"]),
}


@pytest.fixture(autouse=True)
def openml(monkeypatch):
    """Stands in for the download: put a frame, with its target last, under a data set's number."""
    frames = {}

    def fetch(data_id, as_frame):
        return Bunch(frame=frames[data_id], target=frames[data_id].iloc[:, -1])

    monkeypatch.setattr(datasets, "fetch_openml", fetch)
    return frames


@pytest.mark.parametrize("name", TABLES)
def test_a_folder_is_read_and_only_features_are_data(name, tmp_path):
    target, others = TABLES[name]
    frame = pd.DataFrame(
        {target: [1, 0], "size": [2.5, None]} | {other: ["train", "test"] for other in others}
    )
    frame.to_csv(tmp_path / f"{name}.csv.gz", index=False)
    loaded = getattr(datasets, f"load_{name}")(str(tmp_path))
    assert loaded.frame.equals(frame) and loaded.data.equals(frame[["size"]])
    assert loaded.target.equals(frame[target])
    assert name != "adult" or loaded.train.tolist() == [True, False]


def test_a_missing_file_is_named_and_not_downloaded(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"german\.csv\.gz"):
        datasets.load_german(tmp_path)


def test_adult_from_openml_starts_with_its_training_rows(openml):
    n_test, n_train = 3, 32_561
    rows = pd.RangeIndex(n_test + n_train)
    openml[1590] = pd.DataFrame(
        {"age": 39, "fnlwgt": rows + 77_516 - n_test, "row-number": rows, "class": ">50K"}
    )
    adult = datasets.load_adult()
    assert list(adult.data) == ["age", "row_number"] and adult.target.name == "income"
    assert adult.data["row_number"][~adult.train].tolist() == [0, 1, 2]
    assert adult.train[:n_train].all()


def test_compas_from_openml_gets_its_categories_back(openml):
    first = dict.fromkeys(["age_cat_25-45", "race_Caucasian", "c_charge_degree_F"], ("1", "0"))
    second = dict.fromkeys(["age_cat_Lessthan25", "race_African-American", "c_charge_degree_M"], ("0", "1"))
    openml[42193] = pd.DataFrame({"age": [30, 20], **first, **second, "y": ["0", "1"]}).astype("category")
    compas = datasets.load_compas()
    assert compas.data.to_dict("list") == {
        "age": [30, 20],
        "age_cat": ["25-45", "Lessthan25"],
        "race": ["Caucasian", "African-American"],
        "c_charge_degree": ["F", "M"],
    }
    assert compas.target.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "number", "stored", "labels"),
    [("ionosphere", 59, ["g", "b"], ["good", "bad"]), ("spambase", 44, ["1", "0"], [1, 0])],
)
def test_labels_from_openml_match_those_of_the_files(openml, name, number, stored, labels):
    openml[number] = pd.DataFrame({"x": [1, 2], "class": pd.Categorical(stored)})
    loaded = getattr(datasets, f"load_{name}")()
    assert list(loaded.data) == ["x"] and loaded.target.tolist() == labels
