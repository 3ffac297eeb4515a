"""Draws the README's table of speed-ups as a chart. Run it after changing that table."""

import html
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PATH = ROOT / "docs" / "speed.svg"
# In pixels: where the bars start, their length for a speed-up of one, and the distance between them.
LEFT, UNIT, PITCH = 330, 75, 26


def bar(number: int, label: str, speed_up: str) -> str:
    top, length = 30 + number * PITCH, round(UNIT * float(speed_up))
    return (
        f'<text x="{LEFT - 10}" y="{top + 14}" text-anchor="end">{html.escape(label.replace("`", ""))}</text>'
        f'<rect x="{LEFT}" y="{top}" width="{length}" height="18" rx="2" fill="#2a6fb0"/>'
        f'<text x="{LEFT + length + 6}" y="{top + 14}" font-weight="600">{speed_up}x</text>'
    )


def drawing(readme: str) -> str:
    rows = re.findall(r"^\| \[(.*?)\]\(.*\| ([\d.]+)x \|$", readme, re.MULTILINE)
    width, height = LEFT + round(UNIT * max(float(ratio) for _, ratio in rows)) + 60, 36 + len(rows) * PITCH
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
        'font-size="13" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
        *(bar(number, *row) for number, row in enumerate(rows)),
        f'<path d="M{LEFT + UNIT} 24V{height - 8}" stroke="#e08a00" stroke-width="2"/>',
        f'<text x="{LEFT + UNIT}" y="18" text-anchor="middle">the best peer</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    PATH.write_text(drawing((ROOT / "README.md").read_text()))
