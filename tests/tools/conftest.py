import pytest
from people import people
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skfairopt import RateConstrainedClassifier
from skfairopt.rates import DemographicParity


@pytest.fixture(scope="session")
def train():
    return people(1500, seed=0)


@pytest.fixture(scope="session")
def test():
    return people(3000, seed=1)


@pytest.fixture(scope="session")
def plain(train):
    """A scikit-learn pipeline, fitted without the sensitive columns."""
    X, y = train
    encode = make_column_transformer((SimpleImputer(), ["skill", "postcode"]), (OneHotEncoder(), ["job"]))
    return make_pipeline(encode, LogisticRegression()).fit(X.drop(columns=["sex", "race"]), y)


@pytest.fixture(scope="session")
def quick():
    def make(constraints=None, **params):
        usual = {"sensitive_columns": "sex", "module": "linear", "max_epochs": 15, "random_state": 0}
        constraints = DemographicParity(0.05) if constraints is None else constraints
        return RateConstrainedClassifier(constraints, **usual | params)

    return make


@pytest.fixture(scope="session")
def fair(quick, train):
    return quick().fit(*train)
