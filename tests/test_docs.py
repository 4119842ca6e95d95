"""The manual's snippets and the docstrings' examples run, and the README's links lead somewhere."""

import doctest
import importlib
import pkgutil
import re
import sys
from pathlib import Path
from types import ModuleType

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sklearn
import torch

import skfairopt

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [README, *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text("utf-8"))]


def docstring_examples():
    """Classes claim their public module as `__module__`, so doctest's own walk would miss most of them."""
    found = {}
    for info in pkgutil.walk_packages(skfairopt.__path__, "skfairopt."):
        module = importlib.import_module(info.name)
        for name, member in vars(module).items():
            if callable(member) and getattr(member, "__module__", "").startswith("skfairopt"):
                tests = doctest.DocTestFinder().find(member, name, module=False, globs={name: member})
                found |= {test.docstring: test for test in tests if test.examples}
    return list(found.values())


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Snippets may write files, draw, seed and configure, as a reader's script would."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    with torch.random.fork_rng(devices=[]), sklearn.config_context(), np.printoptions():
        yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_snippets_run(page, monkeypatch):
    script = ModuleType("snippets")
    monkeypatch.setitem(sys.modules, "snippets", script)  # so that what a snippet defines can be pickled
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # tracebacks then give the page's own lines
        exec(compile(padding + block[1], page, "exec"), vars(script))


@pytest.mark.parametrize("example", docstring_examples(), ids=lambda example: example.name)
def test_a_docstring_shows_real_output(example):
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example).failed == 0


def test_the_readme_links_to_every_page_and_to_nothing_missing():
    linked = {ROOT / target for target in re.findall(r"\]\(([\w/.-]+)[#)]", README.read_text("utf-8"))}
    assert [path for path in linked if not path.exists()] == []
    assert set(ROOT.glob("docs/*.md")) - linked == {ROOT / "docs" / "index.md"}
