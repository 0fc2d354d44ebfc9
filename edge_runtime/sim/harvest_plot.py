"""Flow and speed over time, as an SVG picture and as a table."""

import math
from collections.abc import Iterator, Mapping
from html import escape

import numpy as np

from edge_runtime.arrays import F64
from edge_runtime.formats.table import format_csv
from edge_runtime.sim.harvest_plant import Trace

_COLOURS = ("#0072b2", "#d55e00", "#999999", "#009e73")  # told apart with any colour vision
_WIDTH, _LEFT, _RIGHT, _TOP, _PANEL, _GAP = 960, 64, 20, 70, 220, 36


def _ticks(top: float) -> F64:
    """Round numbers from zero to just past `top`."""
    decade = 10 ** math.floor(math.log10(top / 6))
    step = next(decade * n for n in (1, 2, 5, 10) if top / (decade * n) <= 8)
    return np.asarray(np.arange(math.ceil(top / step) + 1.0) * step)


def _text(x: float, y: float, text: str, extra: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {extra}>{escape(text)}</text>'


def _line(x: F64, y: F64, style: str) -> str:
    points = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
    return f'<polyline points="{points}" fill="none" {style}/>'


def _panel(
    title: str, top: int, series: list[tuple[F64, F64]], target: float | None
) -> Iterator[str]:
    end_s = max(time_s[-1] for time_s, _ in series)
    levels = _ticks(max(values.max() for _, values in series))
    across = np.array([_LEFT, _WIDTH - _RIGHT], float)

    def x(time_s: F64) -> F64:
        return np.asarray(np.interp(time_s, [0, end_s], across))

    def y(values: F64) -> F64:
        return np.asarray(top + _PANEL * (1 - values / levels[-1]))

    for level, height in zip(levels, y(levels), strict=True):
        yield _line(across, np.full(2, height), 'stroke="#e4e4e4"')
        yield _text(_LEFT - 8, height + 4, f"{level:g}", 'text-anchor="end"')
    times_s = _ticks(end_s)[:-1]
    for time_s, place in zip(times_s, x(times_s), strict=True):
        yield _text(place, top + _PANEL + 18, f"{time_s:g}")
    yield _text(-top - _PANEL / 2, 20, title, 'text-anchor="middle" transform="rotate(-90)"')
    for n, (time_s, values) in reversed(list(enumerate(series))):  # The first ends up on top.
        style = f'stroke="{_COLOURS[n]}" stroke-width="{1.2 if n else 2}"'
        yield _line(x(time_s[::2]), y(values[::2]), style)
    if target:
        yield _line(across, y(np.full(2, target)), 'stroke="black" stroke-dasharray="5 4"')


def plot_svg(traces: Mapping[str, Trace]) -> bytes:
    target = next(iter(traces.values())).target_kg_s
    height = _TOP + 2 * (_PANEL + _GAP) + 12
    title = f"Simulated harvester on simulated wheat, with a target of {target:g} kg/s (dashed)"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>',
        _text(_LEFT, 24, title, 'font-size="16"'),
    ]
    for n, (name, trace) in enumerate(traces.items()):
        left = _LEFT + n * (_WIDTH - _LEFT) / len(traces)
        parts.append(f'<rect x="{left:.0f}" y="44" width="18" height="4" fill="{_COLOURS[n]}"/>')
        parts.append(_text(left + 24, 51, f"{name}: RMS error {trace.rms_error_kg_s:.2f} kg/s", ""))
    parts += _panel("flow, kg/s", _TOP, [(t.time_s, t.flow_kg_s) for t in traces.values()], target)
    speeds = [(t.time_s, t.speed_m_s) for t in traces.values()]
    parts += _panel("speed, m/s", _TOP + _PANEL + _GAP, speeds, None)
    parts += [_text(_WIDTH / 2, height - 10, "time, s"), "</svg>"]
    return "\n".join(parts).encode()


def table_csv(traces: Mapping[str, Trace]) -> bytes:
    rows = (
        [name, *row]
        for name, t in traces.items()
        for row in np.column_stack([t.time_s, t.travelled_m, t.speed_m_s, t.flow_kg_s])
        .round(3)
        .tolist()
    )
    return format_csv(["control", "time_s", "travelled_m", "speed_m_s", "flow_kg_s"], rows).encode()
