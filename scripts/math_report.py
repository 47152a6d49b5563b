"""Draws the output of the `math` benchmark: speed against size, beside each peer."""

import math
import re
from collections import defaultdict
from pathlib import Path

SECONDS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0}
# For each side, its TFLOP/s by size. A size may have several layouts.
Panel = dict[str, dict[int, list[float]]]


def place_of(work: str) -> tuple[str, int, int] | None:
    """The title of the panel that a row belongs in, its size there, and its operations."""
    numbers = [int(number) for number in re.findall(r"\b\d+\b", work)]
    if work.startswith(("float16 product 1 ", "float32 product 1 ")) and numbers[1] == numbers[2] == numbers[3] != 1000:
        return f"Square products in f{work[5:7]}, by side", numbers[1], 2 * math.prod(numbers)
    if work.startswith("Attention") and work.endswith("None") and numbers[2] > 1:
        return f"Attention with heads of {numbers[3]}, by length", numbers[2], 4 * math.prod(numbers[:4]) * numbers[5]
    return None


def parse(output: str) -> dict[str, Panel]:
    panels: dict[str, Panel] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for work, own, peers in re.findall(r"^\| (.+) \| (.+) \| (.+) \| .+× \|$", output, re.MULTILINE):
        if place := place_of(work):
            title, size, operations = place
            for side, time, unit in (side.rsplit(maxsplit=2) for side in [f"xpu {own}", *peers.split("; ")]):
                panels[title][side][size].append(operations / (float(time) * SECONDS[unit]) / 1e12)
    return panels


def draw(output: str, device: str, picture: Path) -> None:
    import matplotlib.figure

    figure = matplotlib.figure.Figure(figsize=(9, 6), layout="constrained")
    figure.suptitle(device)
    for axes, (title, panel) in zip(figure.subplots(2, 2).flat, sorted(parse(output).items(), reverse=True)):
        for side, speeds in panel.items():
            axes.plot(list(speeds), [sum(each) / len(each) for each in speeds.values()], marker="o", label=side)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.set(title=title, ylabel="TFLOP/s", ylim=(0, None))
        axes.legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(picture, metadata={"Date": None, "Creator": None})
