"""The table as an SVG bar chart."""

import itertools
from collections.abc import Sequence
from html import escape

from .report import Line, number, servers_in
from .trials import FLOOR, STOCK

_YARDSTICK_COLOURS = {STOCK: "#9aa0a6", FLOOR: "#dadce0"}
_FARO_COLOURS = ("#1a73e8", "#e8710a", "#188038", "#a142f4")
_WIDTH, _BARS_LEFT, _BAR_WIDTH, _BAR_HEIGHT, _GAP = 940, 460, 400, 15, 12


def svg(lines: Sequence[Line]) -> str:
    """A group of bars for each line, scaled to its own longest, with the range as a whisker."""
    servers, others = servers_in(lines), itertools.cycle(_FARO_COLOURS)
    colours = {label: _YARDSTICK_COLOURS.get(label) or next(others) for label in servers}

    parts, x = [], _BARS_LEFT
    for label in servers:
        parts += [_bar(x, 12, 14, colours[label]), _text(x + 20, 24, label)]
        x += 44 + 7 * len(label)

    y = 44
    for line in lines:
        parts.append(_text(_BARS_LEFT - 10, y + 11, line.work.replace("`", ""), anchor="end"))
        parts.append(_text(_BARS_LEFT - 10, y + 26, line.figure, anchor="end", colour="#5f6368"))
        scale = _BAR_WIDTH / (max(value.high for value in line.values.values()) or 1)
        for index, (label, value) in enumerate(line.values.items()):
            top = y + index * _BAR_HEIGHT
            low, high = _BARS_LEFT + value.low * scale, _BARS_LEFT + value.high * scale
            parts += [
                _bar(_BARS_LEFT, top, value.median * scale, colours[label]),
                f'<path d="M{low:.1f} {top + 7}H{high:.1f}" stroke="#202124"/>',
                _text(high + 6, top + 11, number(value.median)),
            ]
        y += max(len(line.values), 2) * _BAR_HEIGHT + _GAP

    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" '
        f'viewBox="0 0 {_WIDTH} {y}" font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{_BAR_HEIGHT - 1}" fill="{colour}"/>'


def _text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#202124") -> str:
    return (
        f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'
    )
