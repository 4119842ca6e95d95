import os

import joblib
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_validate

from skfairopt.metrics import rate_scorer
from skfairopt.model_selection import tradeoff_curve, under_constraints
from skfairopt.rates import DemographicParity

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            # The scheduler serves its health routes even without a dashboard; any free port will do.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
        yield client


def search(model, X, y, n_jobs):
    rules = under_constraints(DemographicParity(0.15))
    found = GridSearchCV(model, {"constraints__max_gap": [0.05, 0.5]}, cv=2, n_jobs=n_jobs, **rules).fit(X, y)
    return pd.DataFrame(found.cv_results_).filter(like="test_").assign(best=found.best_index_)


def validation(model, X, y, n_jobs):
    scorer = rate_scorer("equalized_odds_difference")
    found = cross_validate(model, X, y, cv=2, scoring=scorer, n_jobs=n_jobs, return_estimator=True)
    chances = [fitted.predict_proba(X)[:, 1].sum() for fitted in found["estimator"]]
    return pd.DataFrame({"score": found["test_score"], "chances": chances})


def curve(model, X, y, n_jobs):
    return tradeoff_curve(model, X, y, [0.05, 0.2], cv=2, n_jobs=n_jobs)


@pytest.mark.parametrize("job", [search, validation, curve])
def test_a_cluster_gives_the_serial_results(client, job, quick, train):
    def tasks_done():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before, model = tasks_done(), quick(module=None)
    with joblib.parallel_config(backend="dask"):
        spread = job(model, *train, n_jobs=-1)
    assert tasks_done() >= before + 2
    assert spread.notna().all(axis=None)
    pd.testing.assert_frame_equal(spread, job(model, *train, n_jobs=1), check_exact=True)
