"""Appends each example's docstring and pictures to the gallery page.

Pictures are kept until their script changes. `-D gallery_pictures=0` leaves them out, and
`-D gallery_data=FOLDER` draws them from real data.
"""

import ast
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
from sphinx.util import logging

DOCS = Path(__file__).parents[1]
EXAMPLES = DOCS.parent / "examples"
PICTURES = DOCS / "pictures"
# Without a folder these would download. Their quick versions generate their data instead.
DOWNLOADING = {"energy", "real_data", "representation", "tune_and_audit", "variants"}


def pictures_of(script: Path, data: str | None, quick: bool) -> list[Path]:
    folder = PICTURES / ("real" if data else "generated") / script.parent.name / script.stem
    kept = sorted(folder.glob("*.png"))
    if kept and kept[0].stat().st_mtime > script.stat().st_mtime:
        return kept
    logging.getLogger(__name__).info("drawing %s", script.relative_to(DOCS.parent))
    plt.switch_backend("agg")
    runpy.run_path(str(script))["main"](quick=quick, data=data)
    folder.mkdir(parents=True, exist_ok=True)
    for stale in kept:
        stale.unlink()
    for number in plt.get_fignums():
        plt.figure(number).savefig(folder / f"{number}.png", dpi=90)
    plt.close("all")
    return sorted(folder.glob("*.png"))


def section(script: Path, config) -> str:
    title, _, text = ast.get_docstring(ast.parse(script.read_text(encoding="utf-8"))).partition("\n")
    name = script.relative_to(DOCS.parent).as_posix()
    parts = [f"## {title.rstrip('.')}", f"[`{name}`](../{name})", text]
    if config.gallery_pictures:
        data = config.gallery_data or None
        quick = data is None and script.stem in DOWNLOADING
        for path in pictures_of(script, data, quick):
            parts.append(f"![{title}]({path.relative_to(DOCS).as_posix()})")
        if quick:
            parts.append("*Drawn from a short run on generated data, so it may not show the result above.*")
    return "\n\n".join(parts)


def append_examples(app, docname, source):
    if docname == "gallery":
        for script in sorted(EXAMPLES.glob("*/*.py")):
            app.env.note_dependency(script, docname=docname)
            source[0] += "\n\n" + section(script, app.config)


def setup(app):
    app.add_config_value("gallery_pictures", True, "env", bool)
    app.add_config_value("gallery_data", "", "env", str)
    app.connect("source-read", append_examples)
