"""Draws docs/performance.svg from the table in docs/performance.md. Run it as `python -m benchmarks.chart`."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
_ROW = re.compile(r"^\| ([^|]*) \|[^|]*\| ([^|]*) \|[^|]*\| ([\d.]+)x \|", re.MULTILINE)
_LINE, _EVEN, _PER_DOUBLING = 20, 600, 44


def drawn() -> str:
    rows, marks, work = _ROW.findall((DOCS / "performance.md").read_text()), [], ""
    height = _LINE * (len(rows) + 2)
    for ratio in (0.25, 0.5, 1, 2, 4, 16, 64):
        x = _EVEN + _PER_DOUBLING * math.log2(ratio)
        marks.append(f'<path d="M{x:.0f} {_LINE}V{height}" stroke="#ccc"/><text x="{x - 8:.0f}" y="14">{ratio}x</text>')
    for number, (name, peer, ratio) in enumerate(rows, 2):
        work, y, width = name.strip() or work, _LINE * number, _PER_DOUBLING * math.log2(float(ratio))
        label, colour = escape(f"{work}: {peer}".replace("`", "")), "#2a7ab0" if width > 0 else "#c8553d"
        marks.append(
            f'<text x="8" y="{y}">{label}</text><text x="{_EVEN + max(width, 0) + 4:.0f}" y="{y}">{ratio}</text>'
            f'<path d="M{_EVEN} {y - 4}h{width:.0f}" stroke="{colour}" stroke-width="12"/>'
        )
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 960 {height}" font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *marks, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "performance.svg").write_text(drawn())
