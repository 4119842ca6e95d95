from functools import cache

import pytest
from promises.models import make, rows_for


@pytest.fixture(scope="session")
def fitted():
    """Gives the model of a kind, fitted once on the clean table."""
    return cache(lambda kind: make(kind).fit(*rows_for(kind)))
