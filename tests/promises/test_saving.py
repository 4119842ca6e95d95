import io
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from ocbnn.quick import unmixed
from packaging.version import Version
from promises.models import KINDS, PREDICTIVE, make, output, rows_for
from sklearn.base import clone

from skfairopt._core import estimator
from skfairopt.rates import Network

pytestmark = unmixed
HERE = Path(__file__).parent

LOADER = """
import pickle, sys, joblib
from pathlib import Path
import skfairopt
assert "matplotlib" not in sys.modules
from promises.models import output
folder = Path(sys.argv[1])
found = {}
for kind, X in joblib.load(folder / "rows").items():
    models = pickle.loads((folder / f"{kind}.pickle").read_bytes()), joblib.load(folder / kind, mmap_mode="r")
    found[kind] = [output(model, X) for model in models]
    if kind == "cfair":
        found["representation"] = [model.transform(X) for model in models]
joblib.dump(found, folder / "found")
"""


def test_a_new_process_predicts_identically(fitted, tmp_path):
    rows = {kind: rows_for(kind, 30, seed=1)[0] for kind in KINDS}
    joblib.dump(rows, tmp_path / "rows")
    for kind in KINDS:
        (tmp_path / f"{kind}.pickle").write_bytes(pickle.dumps(fitted(kind)))
        joblib.dump(fitted(kind), tmp_path / kind)
    paths = {"PYTHONPATH": os.pathsep.join(map(str, HERE.parents[:2]))}
    subprocess.run([sys.executable, "-c", LOADER, tmp_path], check=True, env=os.environ | paths)
    found = joblib.load(tmp_path / "found")
    for kind, X in rows.items():
        np.testing.assert_array_equal(found[kind], [output(fitted(kind), X)] * 2, err_msg=kind)
    np.testing.assert_array_equal(found["representation"], [fitted("cfair").transform(rows["cfair"])] * 2)


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("format_*/*.pickle")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_saved_models_still_predict_the_same(path):
    record = json.loads(path.with_suffix(".json").read_text())
    if Version(sklearn.__version__) < Version(record.get("scikit-learn", "0")):
        pytest.skip("holds an estimator of a later scikit-learn")
    model = pickle.loads(path.read_bytes())
    np.testing.assert_allclose(output(model, pd.DataFrame(**record["rows"])), record["expected"], atol=1e-4)
    assert repr(clone(model)) == repr(model)


def test_a_parameter_added_since_saving_takes_its_default():
    old = make("rates")
    del old.verbose, old.constraints[0].min_ratio
    assert repr(pickle.loads(pickle.dumps(old)).get_params()) == repr(make("rates").get_params())


@pytest.mark.parametrize("kind", KINDS)
def test_a_newer_format_is_refused(kind, fitted, monkeypatch):
    monkeypatch.setattr(estimator, "FORMAT", 99)
    with pytest.raises(ValueError, match=r"format 99 by a newer skfairopt.*Upgrade"):
        pickle.loads(pickle.dumps(fitted(kind)))


class Recorder(pickle.Unpickler):
    def __init__(self, saved):
        super().__init__(io.BytesIO(saved))
        self.paths = set()
        self.load()

    def find_class(self, module, name):
        self.paths.add(f"{module}.{name}")
        return super().find_class(module, name)


@pytest.mark.parametrize("kind", KINDS)
def test_only_arrays_and_public_classes_are_named(kind, fitted):
    paths = {path for path in Recorder(pickle.dumps(fitted(kind))).paths if not path.startswith("numpy.")}
    assert paths and all(path.startswith("skfairopt.") and "._" not in path for path in paths), paths


def found_in(saved, values):
    """How many of the values are in the bytes, in single or double precision."""
    return sum(np.float32(v).tobytes() in saved or np.float64(v).tobytes() in saved for v in values)


@pytest.mark.parametrize("kind", PREDICTIVE)
def test_no_row_or_rare_category_is_saved(kind):
    X, y = rows_for(kind, 1000)
    X["name"] = [f"Person {row}" for row in range(len(X))]
    X.loc[:8, "job"] = "lighthouse keeper"
    X.loc[:3, "sex"] = "undisclosed"
    saved = pickle.dumps(make(kind).fit(X, y))
    assert b"smith" in saved and not any(rare in saved for rare in (b"Person", b"lighthouse", b"undisclosed"))
    income = X["income"].to_numpy()
    assert found_in(pickle.dumps(X), income) == len(X)
    assert found_in(saved, income) == 0
    assert found_in(saved, (income - income.mean()) / income.std()) == 0
    assert kind != "regressor" or found_in(saved, y) == 0


@pytest.mark.parametrize("kind", PREDICTIVE)
def test_nothing_saved_grows_with_the_rows_but_the_trees(kind):
    model = make(kind).set_params(**({"module": Network(trees=False)} if kind == "rates" else {}))
    few, many = (len(pickle.dumps(model.fit(*rows_for(kind, n_rows)))) for n_rows in (200, 1000))
    assert many < few + 3200  # what 800 more rows would take for each column


def test_no_signal_is_saved(fitted):
    signals = rows_for("solver")[0]
    fitted("solver").solve(signals)
    assert found_in(pickle.dumps(fitted("solver")), signals.ravel()) == 0


def test_a_format_1_model_keeps_its_positive_class_and_says_what_it_lacks():
    model = pickle.loads((HERE / "format_1" / "rates_named_labels.pickle").read_bytes())
    X, y = rows_for("rates", 300)
    assert model.pos_label == "refused"
    assert model.constraint_report(X, y.map({"no": "granted", "yes": "refused"})).met
    for call in (model.constraint_report, lambda: model.predict_risk(X)):
        with pytest.raises(ValueError, match="release"):
            call()
