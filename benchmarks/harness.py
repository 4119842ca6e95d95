"""What the benchmarks share: options, timing, memory and tables."""

import argparse
import statistics
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

DEFAULT_DATA = Path(__file__).parents[2] / "shared" / "data"


def run_sections(description: str, sections: dict[str, Callable[[Any], None]]) -> None:
    """Run the sections named on the command line, or all. Each gets the data folder, or None for OpenML."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", metavar="section", help=f"any of {', '.join(sections)}")
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA if DEFAULT_DATA.is_dir() else None)
    arguments = parser.parse_args()
    for name in arguments.sections or sections:
        sections[name](arguments.data)


def timed(call: Callable[[], Any], repeats: int = 1) -> tuple[Any, float]:
    """The call's last result and its median wall time in seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)


def measured(call: Callable[[], Any]) -> tuple[Any, float, float]:
    """The call's result, wall time, and peak growth of resident memory in MB, sampled every 10 ms."""
    process = psutil.Process()
    sizes, done = [process.memory_info().rss], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result, seconds = timed(call)
    finally:
        done.set()
        watcher.join()
    return result, seconds, (max(*sizes, process.memory_info().rss) - sizes[0]) / 1e6


def show(title: str, rows: list[dict[str, Any]] | pd.DataFrame) -> None:
    """Print a Markdown table, ready for the docs."""
    print(f"\n### {title}\n\n{pd.DataFrame(rows).to_markdown(index=False, floatfmt='.4g')}", flush=True)
