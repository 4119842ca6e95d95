"""Imports point down: from the tools to the methods to the core, and from estimators to mathematics."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
METHODS = ["rates", "cfair", "ocbnn", "l2o"]
ESTIMATORS = {"_classifier", "_regressor", "_estimator", "_base"}
MATHEMATICS = {
    "rates": ["_losses", "_multipliers", "_forms", "_selectors", "_relaxation"],
    "cfair": ["_layers", "_objective", "_figures"],
    "ocbnn": ["_likelihoods", "_mixtures", "_intervals", "_diagnostics", "_terms", "_posterior"],
    "l2o": ["_objectives", "_matrix", "_classical", "_recurrent", "_finish", "_engine"],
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


@pytest.mark.parametrize("package", ["_core", *METHODS])
def test_a_package_imports_only_itself_and_the_core(imports, package):
    names = [name for file in imports if file[0] == package for name in imports[file]]
    assert {name[1] for name in names if name[0] == "skfairopt"} - {"exceptions"} == {package, "_core"}


def test_nothing_beneath_an_estimator_imports_it(imports):
    for file, names in imports.items():
        if file[0] in METHODS and file[1] not in {*ESTIMATORS, "__init__"}:
            assert not [name for name in names if name[0] == "skfairopt" and name[2] in ESTIMATORS], file


@pytest.mark.parametrize("method", METHODS)
def test_mathematics_imports_neither_framework_nor_the_net(imports, method):
    for module in MATHEMATICS[method]:
        upward = {"sklearn", "skorch", "net", "_net", "estimator"}
        assert not [name for name in imports[method, module] if upward.intersection(name[:3])], module


def test_dependencies_are_reached_by_their_public_names(imports):
    private = {
        ".".join(name)
        for names in imports.values()
        for name in names
        if name[0] not in ("skfairopt", "__future__") and any(part.startswith("_") for part in name)
    }
    assert private <= {"sklearn.utils._safe_indexing"}  # in scikit-learn's API reference, despite its name
