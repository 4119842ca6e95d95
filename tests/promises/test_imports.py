"""Imports point down: from tools to methods to shared layers, and from estimators to mathematics."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
METHODS = ["rates", "cfair", "ocbnn", "l2o"]
# From the bottom up. A package imports only itself and the layers beneath its own.
LAYERS = [
    ["exceptions", "_core"],
    ["_training"],
    ["_data", "_trees"],
    ["_measure"],
    [*METHODS, "datasets"],
    ["metrics"],
    ["model_selection"],
    ["plots"],
    ["__init__"],
]
ESTIMATORS = {"_classifier", "_regressor", "_estimator", "_base"}
MATHEMATICS = {
    "rates": ["_game.losses", "_game.multipliers", "_game.relaxation", "_decide.selectors"],
    "cfair": ["_layers", "_objective", "_figures"],
    "ocbnn": ["_likelihoods", "_mixtures", "_intervals", "_diagnostics", "_terms", "_posterior"],
    "l2o": [
        "_problems.objectives",
        "_problems.penalty",
        "_rules.classical",
        "_solve.finish",
        "_solve.engine",
    ],
}


def imports_of(path):
    """Every dotted name that a file imports, inside functions too."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((*module.split("."), alias.name) for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    files = (ROOT / "skfairopt").rglob("*.py")
    return {path.relative_to(ROOT).with_suffix("").parts[1:]: set(imports_of(path)) for path in files}


def test_imports_point_down(imports):
    height = {package: at for at, layer in enumerate(LAYERS) for package in layer}
    for file, names in imports.items():
        others = {name[1] for name in names if name[0] == "skfairopt"} - {file[0]}
        assert not [other for other in others if height[other] >= height[file[0]]], file


def test_nothing_beneath_an_estimator_imports_it(imports):
    for file, names in imports.items():
        if file[0] in METHODS and file[1] not in {*ESTIMATORS, "__init__"}:
            assert not [name for name in names if name[0] == "skfairopt" and name[2] in ESTIMATORS], file


@pytest.mark.parametrize("method", METHODS)
def test_mathematics_imports_neither_framework_nor_the_net(imports, method):
    for module in MATHEMATICS[method]:
        upward = {"sklearn", "skorch", "net", "_net", "estimator"}
        assert not [name for name in imports[method, *module.split(".")] if upward.intersection(name[:3])], (
            module
        )


def test_dependencies_are_reached_by_their_public_names(imports):
    private = {
        ".".join(name)
        for names in imports.values()
        for name in names
        if name[0] not in ("skfairopt", "__future__") and any(part.startswith("_") for part in name)
    }
    assert private <= {"sklearn.utils._safe_indexing"}  # in scikit-learn's API reference, despite its name
