"""A picture of a field's results, to see at a glance that they make sense."""

import io
import math
from collections import Counter
from typing import Any

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from edge_runtime.mapping.predicting import FieldResults

_SMOOTH = 2  # It is drawn this much larger and reduced, as Pillow does not smooth edges.
_MAP, _MARGIN, _HEAD, _LEGEND = (n * _SMOOTH for n in (1000, 30, 90, 420))
_CLOSEUP_TOP = 290 * _SMOOTH
_INK, _REFUSED, _REFUSED_EDGE = (30, 30, 30), (222, 222, 222), (200, 40, 40)
_OUTLINE = (255, 70, 220)
_RAMP = [(247, 244, 180), (160, 208, 120), (50, 160, 100), (10, 100, 95), (15, 45, 80)]


def _colour(share: float) -> tuple[int, ...]:
    stops = np.linspace(0, 1, len(_RAMP))
    return tuple(int(np.interp(share, stops, part)) for part in zip(*_RAMP, strict=True))


def _font(size: float) -> Any:
    return ImageFont.load_default(size * _SMOOTH)


def draw_map(results: FieldResults) -> bytes:
    """The model's first label, north up."""
    label, shapes = results.predictor.outputs[0], results.outlines
    values = np.array([x.values[label.name].value for x in results.estimates], float)
    known = values[~np.isnan(values)]
    low, high = (known.min(), known.max()) if len(known) else (0, 0)
    west, south, east, north = shapely.total_bounds(shapes)
    per_m = _MAP / max(east - west, north - south)
    width = max(round((east - west) * per_m), _MAP // 3)
    height = max(round((north - south) * per_m), _LEGEND + _CLOSEUP_TOP)
    size = (width + 3 * _MARGIN + _LEGEND, height + _HEAD + 3 * _MARGIN)
    picture = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(picture)
    drawn = shapely.transform(
        shapes, lambda xy: (xy - (west, north)) * (per_m, -per_m) + (_MARGIN, _HEAD)
    )
    # Plots that would be specks are drawn as dots.
    specks = shapely.area(drawn) < (3 * _SMOOTH) ** 2
    drawn[specks] = shapely.buffer(shapely.centroid(drawn[specks]), 2 * _SMOOTH, quad_segs=2)
    shares = (values - low) / ((high - low) or 1)
    for plot in np.argsort(-shapely.area(drawn), kind="stable").tolist():
        _draw_plot(draw, drawn[plot], results.plots.ids[plot], shares[plot])

    flags = {flag for estimate in results.estimates for flag in estimate.flags}
    unit = ", ".join(filter(None, (label.unit, label.basis)))
    draw.text((_MARGIN, _MARGIN * 0.6), f"{label.name} ({unit})", _INK, _font(24))
    facts = f"{len(known):,} of {len(values):,} plots have a value. "
    facts += f"Model: {results.predictor.bundle.name}"
    facts += ", trained on simulated data." if "simulated_model" in flags else "."
    draw.text((_MARGIN, _MARGIN * 1.75), facts, _INK, _font(14))
    refused = Counter(x.status for x in results.estimates if x.status != "ok")
    _draw_legend(draw, width + 2 * _MARGIN, (low, high) if len(known) else None, refused)
    corner = (width + 2 * _MARGIN, _HEAD + _CLOSEUP_TOP)
    picture.paste(_closeup(results), corner)
    caption = f"Do the outlines fit the input? This is {results.closeup.side_m:.3g} m across."
    draw.text((corner[0], corner[1] - 6 * _SMOOTH), caption, _INK, _font(14), "ld")
    _draw_scale(draw, _HEAD + height + _MARGIN * 1.5, per_m, width / 3)
    buffer = io.BytesIO()
    picture.reduce(_SMOOTH).save(buffer, "PNG")
    return buffer.getvalue()


def _closeup(results: FieldResults) -> Image.Image:
    view = results.closeup
    picture = Image.fromarray(view.pixels()).resize((_LEGEND, _LEGEND))
    draw, half_m = ImageDraw.Draw(picture), view.side_m / 2
    seen = shapely.intersects(
        results.outlines, shapely.box(*view.centre - half_m, *view.centre + half_m)
    )
    for ring in shapely.get_rings(shapely.get_parts(results.outlines[seen])):
        offsets = (shapely.get_coordinates(ring) - view.centre) / view.side_m
        draw.line(((offsets * (1, -1) + 0.5) * _LEGEND).ravel().tolist(), _OUTLINE, _SMOOTH + 1)
    return picture


def _draw_plot(draw: ImageDraw.ImageDraw, shape: Any, name: str, share: float) -> None:
    across = 2 * shape.area / shape.length  # about its width
    fill, edge = (_REFUSED, _REFUSED_EDGE) if math.isnan(share) else (_colour(share), (90, 90, 90))
    for part in shapely.get_parts(shape):
        for number, ring in enumerate(shapely.get_rings(part)):
            corners = shapely.get_coordinates(ring).ravel().tolist()
            draw.polygon(corners, "white" if number else fill, edge if across > 3 else None)
    if across > 9 * _SMOOTH:
        font, (x, y) = _font(11), shapely.get_coordinates(shape.point_on_surface())[0]
        name = " ".join(name.split())
        if shape.contains(shapely.box(*draw.textbbox((x, y), name, font, "mm"))):
            draw.text((x, y), name, "white" if share > 0.45 else _INK, font, "mm")


def _draw_legend(
    draw: ImageDraw.ImageDraw, left: int, span: tuple[float, float] | None, refused: Counter[str]
) -> None:
    side, tall, top, font = 20 * _SMOOTH, 220 * _SMOOTH, _HEAD, _font(14)
    if span:
        for row in range(tall + 1):
            draw.line((left, top + row, left + side, top + row), _colour(1 - row / tall))
        for share in np.linspace(0, 1, 5):
            value = float(f"{span[0] + share * (span[1] - span[0]):.4g}")
            draw.text(
                (left + side * 1.4, top + tall * (1 - share)), f"{value:,g}", _INK, font, "lm"
            )
        left += side * 6
    if refused:
        draw.rectangle((left, top, left + side, top + side), _REFUSED, _REFUSED_EDGE, _SMOOTH)
        lines = [f"{status}: {count:,}" for status, count in refused.most_common(5)]
        draw.text((left + side * 1.4, top), "\n".join(["No value", *lines]), _INK, font)


def _draw_scale(draw: ImageDraw.ImageDraw, y: float, per_m: float, room: float) -> None:
    decade = 10.0 ** math.floor(math.log10(room / per_m))
    length_m = max(step * decade for step in (1, 2, 5) if step * decade * per_m <= room * 1.001)
    end = _MARGIN + length_m * per_m
    draw.line((_MARGIN, y, end, y), _INK, 3 * _SMOOTH)
    draw.text((end + _MARGIN / 3, y), f"{length_m:g} m. North is up.", _INK, _font(14), "lm")
