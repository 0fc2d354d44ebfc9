"""Small charts as inline SVG, so that a report needs no library, script or other file."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from html import escape

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#222222", "#b8a900")
GREY = "#777777"
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 460, 380, 66, 18, 12, 48
Point = tuple[float, float]


def number(value: float | None, signed: bool = False) -> str:
    """Three significant digits, or more for a whole number."""
    if value is None:
        return "\N{EN DASH}"
    places = 2 - math.floor(math.log10(abs(value))) if value else 0
    if places > 6:
        return f"{value:.1e}"
    text = f"{value:{'+' if signed and value else ''},.{max(places, 0)}f}"
    return text.replace("-", "\N{MINUS SIGN}")


def ticks(values: Iterable[float], whole: bool = False) -> list[float]:
    """Round numbers that enclose the values."""
    known = list(values) or [0.0]
    low, high = min(known), max(known)
    if high - low <= 1e-9 * max(abs(low), abs(high)):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    rough = max((high - low) / 6, 1 if whole else 0)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


@dataclass
class Chart:
    x_title: str
    y_title: str
    x_ticks: Sequence[float]
    y_ticks: Sequence[float]
    marks: list[str] = field(default_factory=list)

    def _x(self, x: float) -> float:
        share = (x - self.x_ticks[0]) / (self.x_ticks[-1] - self.x_ticks[0])
        return round(_LEFT + share * (_WIDTH - _LEFT - _RIGHT), 1)

    def _y(self, y: float) -> float:
        share = (y - self.y_ticks[0]) / (self.y_ticks[-1] - self.y_ticks[0])
        return round(_HEIGHT - _BOTTOM - share * (_HEIGHT - _BOTTOM - _TOP), 1)

    def line(self, points: Iterable[Point], colour: str, style: str = "line") -> None:
        """`style` is a class of the page: line, thin or guide."""
        path = " ".join(f"{self._x(x)},{self._y(y)}" for x, y in points)
        self.marks.append(f'<polyline class="{style}" stroke="{colour}" points="{path}"/>')

    def level(self, y: float, colour: str = GREY) -> None:
        self.line([(self.x_ticks[0], y), (self.x_ticks[-1], y)], colour, "guide")

    def dot(self, point: Point, colour: str, tip: str, radius: float = 3.5) -> None:
        self.marks.append(
            f'<circle cx="{self._x(point[0])}" cy="{self._y(point[1])}" r="{radius}" '
            f'fill="{colour}"><title>{escape(tip)}</title></circle>'
        )

    def _axes(self) -> list[str]:
        def shown(tick: float) -> str:
            return f"{tick:,.10g}".replace("-", "\N{MINUS SIGN}")

        right, bottom, parts = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM, []
        for tick in self.x_ticks:
            parts.append(f'<path class="grid" d="M{self._x(tick)} {_TOP}V{bottom}"/>')
            parts.append(f'<text x="{self._x(tick)}" y="{bottom + 17}">{shown(tick)}</text>')
        for tick in self.y_ticks:
            y = self._y(tick)
            parts.append(f'<path class="grid" d="M{_LEFT} {y}H{right}"/>')
            parts.append(f'<text class="end" x="{_LEFT - 7}" y="{y + 4:.1f}">{shown(tick)}</text>')
        return [
            *parts,
            f'<text x="{(_LEFT + right) / 2}" y="{_HEIGHT - 8}">{escape(self.x_title)}</text>',
            f'<text transform="translate(14 {(_TOP + bottom) / 2}) rotate(-90)">'
            f"{escape(self.y_title)}</text>",
        ]

    def figure(self, title: str, caption: str, key: Sequence[tuple[str, str]] = ()) -> str:
        """`key` holds names and their colours."""
        return (
            f'<figure><h4>{escape(title)}</h4><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
            f'aria-label="{escape(title)}">{"".join([*self._axes(), *self.marks])}</svg>'
            f"<figcaption>{legend(key)}{escape(caption)}</figcaption></figure>"
        )


def legend(key: Sequence[tuple[str, str]]) -> str:
    items = (f'<span><i style="background:{c}"></i>{escape(name)}</span>' for name, c in key)
    return f'<p class="key">{"".join(items)}</p>' if key else ""
