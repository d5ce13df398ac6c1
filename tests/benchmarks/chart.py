"""Draws docs/performance.svg from the table beside it."""

import math
from pathlib import Path

from tests.benchmarks.arguments import parser

DOCS = Path(__file__).parents[2] / "docs"
LEFT, DECADE, TOP, ROW = 190, 100, 50, 22
LEAST, MOST = -3, 3  # Powers of ten, in milliseconds.
MARKS = {"Floor": "#8c959f", "Bitraster": "#0969da", "Other": "#cf222e"}


def rows():
    lines = (DOCS / "performance.md").read_text().partition("| Scene |")[2].split("\n\n")[0]
    header, _, *table = (
        [cell.strip() for cell in line.strip("|").split("|")]
        for line in f"Scene|{lines}".split("\n")
    )
    return [dict(zip(header, row, strict=True)) for row in table]


def x_of(milliseconds):
    return round(LEFT + DECADE * (math.log10(float(milliseconds)) - LEAST), 1)


def text(x, y, words, anchor="start"):
    return f'<text x="{x}" y="{y + 4}" text-anchor="{anchor}">{words}</text>'


def dot(x, y, name):
    return f'<circle cx="{x}" cy="{y}" r="5" fill="{MARKS[name]}"/>'


def line(x1, y1, x2, y2):
    return f'<path d="M{x1} {y1}L{x2} {y2}" stroke="#d0d7de"/>'


def main():
    parser().parse_args()
    table = rows()
    bottom, width = TOP + ROW * len(table), x_of(10**MOST) + 30
    parts = [f'<rect width="{width}" height="{bottom + 30}" fill="white"/>']
    parts.append(text(10, 20, "Milliseconds a step"))
    for i, name in enumerate(MARKS):
        parts += [dot(LEFT + 100 * i, 20, name), text(LEFT + 100 * i + 10, 20, name)]
    for tick in (10.0**power for power in range(LEAST, MOST + 1)):
        x = x_of(tick)
        parts += [line(x, TOP - 12, x, bottom), text(x, bottom + 12, f"{tick:g}", "middle")]
    for i, row in enumerate(table):
        y = TOP + ROW * i
        parts += [text(10, y, row["Scene"]), line(x_of(row["Floor"]), y, x_of(row["Other"]), y)]
        parts += [dot(x_of(row[name]), y, name) for name in MARKS]
    (DOCS / "performance.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 30}"'
        f' width="{width}" font-family="sans-serif" font-size="13">\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


main()
