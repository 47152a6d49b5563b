"""Turns the output of the `grid` benchmark into the table and the picture that scripts/gpu-report gives."""

import csv
import math
import statistics
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True)
class Cell:
    algorithm: str
    element: str
    keys: str
    power: int
    # The peer's time divided by xpu's.
    speed: float

    def __str__(self) -> str:
        return f"{self.speed:.2f}× ({self.algorithm} of 2^{self.power} {self.keys} {self.element})"


def parse(output: str) -> list[Cell]:
    rows = csv.reader((line for line in output.splitlines() if not line.startswith("device:")), delimiter="\t")
    return [Cell(name, element, keys, int(power), float(speed)) for name, element, keys, power, _, _, speed in rows]


def summary(cells: list[Cell]) -> str:
    worst, *_, best = sorted(cells, key=lambda cell: cell.speed)
    mean = statistics.geometric_mean(cell.speed for cell in cells)
    return f"Geometric mean of {len(cells)} cells: {mean:.2f}×. Worst: {worst}. Best: {best}."


def table(cells: list[Cell]) -> str:
    """A row for each algorithm and a column for each size, with the range of speeds over the types and keys."""
    powers = sorted({cell.power for cell in cells})
    lines = [f"| Speed beside CUB and Thrust | {' | '.join(f'2^{n}' for n in powers)} |", "|---" * (len(powers) + 1) + "|"]
    for algorithm in dict.fromkeys(cell.algorithm for cell in cells):
        columns = ([cell.speed for cell in cells if (cell.algorithm, cell.power) == (algorithm, n)] for n in powers)
        lines.append(f"| {algorithm} | {' | '.join(f'{min(speeds):.2f} to {max(speeds):.2f}×' for speeds in columns)} |")
    # CUB has no top-k, so the peer in that row is a sort.
    alike = [cell.speed for cell in cells if cell.algorithm != "top-k"]
    mean, behind = statistics.geometric_mean(alike), sum(speed < 0.95 for speed in alike)
    return "\n".join([*lines, "", summary(cells), f"Without top-k the mean is {mean:.2f}×, and {behind} of {len(alike)} cells are under 0.95×."])


def colour(speed: float) -> str:
    """Blue where xpu is ahead and orange where it is behind, darkest from a factor of two on."""
    return f"hsl({210 if speed >= 1 else 25}, 80%, {100 - 40 * min(abs(math.log2(speed)), 1):.0f}%)"


def picture(cells: list[Cell], device: str) -> str:
    """An SVG of every cell, with a panel for each type of element and spread of keys."""
    algorithms, elements, spreads, powers = (
        list(dict.fromkeys(getattr(cell, field) for cell in cells)) for field in ("algorithm", "element", "keys", "power")
    )
    cell_width, cell_height, left, top = 40, 18, 100, 84
    panel_width, panel_height = cell_width * len(powers) + 20, cell_height * (len(algorithms) + 3)

    def text(x: float, y: float, words: str, anchor: str = "middle") -> str:
        return f'<text x="{x}" y="{y + 13}" text-anchor="{anchor}">{escape(words)}</text>'

    # A set, since all the cells of a row or a column name the same label.
    boxes, labels = [], {text(8, 4, f"xpu's speed beside CUB and Thrust on {device}", "start"), text(8, 20, summary(cells), "start")}
    for cell in cells:
        panel_x, panel_y = left + panel_width * elements.index(cell.element), top + panel_height * spreads.index(cell.keys)
        x, y = panel_x + cell_width * powers.index(cell.power), panel_y + cell_height * algorithms.index(cell.algorithm)
        boxes.append(f'<rect x="{x}" y="{y}" width="{cell_width - 1}" height="{cell_height - 1}" fill="{colour(cell.speed)}"/>')
        labels |= {
            text(x + cell_width / 2, y, f"{cell.speed:.2f}"),
            text(x + cell_width / 2, panel_y - cell_height, f"2^{cell.power}"),
            text(panel_x, panel_y - 2 * cell_height, f"{cell.element}, {cell.keys} keys", "start"),
            text(left - 8, y, cell.algorithm, "end"),
        }
    size = f'width="{left + panel_width * len(elements)}" height="{top + panel_height * len(spreads) - 2 * cell_height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *boxes, *sorted(labels), "</svg>\n"])
