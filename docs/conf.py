"""Sphinx settings. `make docs` builds the manual into site/."""

import re
import sys
from pathlib import Path

import skfairopt

sys.path.append(str(Path(__file__).parent / "_sphinx"))

project = "skfairopt"
release = skfairopt.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon", "gallery"]
templates_path = ["_sphinx"]
exclude_patterns = ["_sphinx"]
html_theme = "furo"
html_show_copyright = False
toc_object_entries_show_parents = "hide"
myst_heading_anchors = 4
smartquotes = False  # quotes and dashes in docstrings are code

default_role = "literal"  # docstrings put code in single backticks
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
autodoc_typehints = "none"
autodoc_default_options = {
    "members": True,
    # Show what our private base classes provide, but not what these do.
    "inherited-members": "BaseEstimator, TransformerMixin, Module, NeuralNet, BaseException, tuple",
}


def skip_member(app, what, name, member, skip, options):
    """Leave out scikit-learn's own methods, and the estimators that each method's package repeats."""
    borrowed = str(getattr(member, "__module__", "")).startswith("sklearn")
    repeated = name in skfairopt.__all__ and app.env.docname != "reference/skfairopt"
    return borrowed or repeated or None


def escape_plain_text(app, what, name, member, options, lines):
    """reStructuredText reads `classes_` without backticks as a link, and wants a space after closing ones."""

    def escape(match):
        code, touching = match["code"], match["touching"]
        return r"\_" if code is None else rf"{code}\ {touching}" if touching else code

    for at, line in enumerate(lines):
        if not line.lstrip().startswith((">>>", "...")):
            lines[at] = re.sub(r"(?P<code>`+[^`]+`+)(?P<touching>\w?)|(?<=[^\W_])_\b", escape, line)


def setup(app):
    app.connect("autodoc-skip-member", skip_member)
    app.connect("autodoc-process-docstring", escape_plain_text, priority=400)  # before napoleon
