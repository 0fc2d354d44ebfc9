"""An explanation as a picture, or as a cloud of coloured points."""

import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap
from matplotlib.figure import Figure

from edge_runtime.arrays import Array
from edge_runtime.preprocess.bands import Tile
from edge_runtime.preprocess.canopy import Canopy
from edge_train.explaining import Explanation
from edge_train.report.charts import number
from edge_train.report.figures import unit_of

# Grey in the middle, not white, so that parts with no effect stay visible.
_HEAT = LinearSegmentedColormap.from_list(
    "heat", ["#08407f", "#4f9bd0", "#d9d9d9", "#f08a4b", "#a50f15"]
)
_WIDTH_IN = 11


def _scale(found: Explanation) -> ScalarMappable:
    # The floor keeps rounding noise from being drawn in strong colours.
    least = 1e-4 * (found.label.seen[1] - found.label.seen[0])
    return ScalarMappable(CenteredNorm(halfrange=max(np.abs(found.effects).max(), least)), _HEAT)


def _draw_cloud(figure: Figure, found: Explanation, scale: ScalarMappable) -> str:
    points, colours = found.sample.points, scale.to_rgba(found.heat)
    spans = np.maximum(np.ptp(points, axis=0), 1e-3)
    along = int(spans[1] > spans[0])
    figure.set_figheight(6)
    side, above = figure.subplots(1, 2)
    size = float(np.clip(40_000 / len(points), 1.5, 14))
    for axes, up, order, title in (
        (side, 2, np.random.default_rng(0).permutation(len(points)), "From the side"),
        (above, 1 - along, np.argsort(points[:, 2]), "From above"),
    ):
        axes.scatter(points[order, along], points[order, up], size, colours[order], linewidths=0)
        names = ["x (m)", "y (m)", "height above ground (m)"]
        axes.set(title=title, xlabel=names[along], ylabel=names[up])
    above.set_aspect("equal")
    if along:  # Swapping the axes alone would mirror the plot.
        above.invert_yaxis()
    return "cut to the ground"


def _draw_heat(axes: Any, backdrop: Array, found: Explanation, scale: ScalarMappable) -> None:
    """The image's shading under the colours, so that one can see what each cell holds."""
    grey = backdrop.mean(axis=2, keepdims=True)
    dark, light = np.quantile(grey, [0.01, 0.995])
    grey = np.clip((grey - dark) / (light - dark), 0, 1) if light > dark else np.ones_like(grey)
    heat = scale.to_rgba(found.heat)
    heat[..., :3] *= 0.62 + 0.38 * grey
    heat[..., 3] = found.cells >= 0 if isinstance(found.sample, Tile) else 1
    axes.imshow(heat)
    axes.set_title("What each part adds")


def _draw_photo(figure: Figure, found: Explanation, scale: ScalarMappable) -> str:
    pixels = found.sample.pixels
    aspect = pixels.shape[1] / pixels.shape[0]
    rows = 2 if aspect > 1.6 else 1
    figure.set_figheight(min(2.3 + (2 * 9.4 if rows == 2 else 4.7) / aspect, 10))
    plain, heated = figure.subplots(rows, 3 - rows)
    plain.imshow(pixels)
    plain.set_title("As the model sees it")
    _draw_heat(heated, pixels, found, scale)
    for axes in (plain, heated):
        axes.set(xticks=[], yticks=[])
    return "painted the colour of the soil or backdrop"


def _draw_tile(figure: Figure, found: Explanation, scale: ScalarMappable) -> str:
    tile, names, rgb = found.sample, list(found.bands), ["red", "green", "blue"]
    shown = rgb if set(rgb) <= set(names) else names[:3] if len(names) > 2 else names[:1] * 3
    order = [names.index(name) for name in shown]
    low, high = np.quantile(tile.values[:, order], [0.02, 0.98])
    pixels = np.nan_to_num(
        np.clip((tile.pixels[..., order] - low) / (high - low or 1), 0, 1), nan=1
    )
    figure.set_figheight(5.6)
    plain, heated, bars = figure.subplots(1, 3)
    plain.imshow(pixels)
    plain.set_title(f"The tile ({', '.join(dict.fromkeys(shown))})")
    _draw_heat(heated, np.ones_like(pixels), found, scale)
    for axes in (plain, heated):
        axes.set(xticks=[], yticks=[])
    effects = list(found.bands.values())
    bars.barh(names, effects, color=[_HEAT(0.8 if effect > 0 else 0.2) for effect in effects])
    bars.axvline(0, color="#555555", linewidth=0.8)
    bars.set(title="What each band adds", xlabel=unit_of(found.label), box_aspect=1)
    bars.invert_yaxis()
    return "given the training set's mean"


def _title(found: Explanation, name: str) -> str:
    x = found.value
    interval = f" (90% interval {number(x.low)} to {number(x.high)})" if x.low is not None else ""
    return f"{name}: {found.label.name} is {number(x.value)} {unit_of(found.label)}{interval}"


def draw_png(found: Explanation, name: str) -> bytes:
    """`name` is the sample's."""
    kinds = {Canopy: _draw_cloud, Tile: _draw_tile}
    with matplotlib.rc_context({"text.parse_math": False}):  # A name can hold dollar signs.
        figure, scale = Figure((_WIDTH_IN, 6), dpi=110, layout="compressed"), _scale(found)
        how = kinds.get(type(found.sample), _draw_photo)(figure, found, scale)
        bar = figure.colorbar(scale, ax=figure.axes, location="bottom", aspect=50, shrink=0.7)
        bar.set_label(
            f"What each of {len(found.effects)} parts adds to {found.label.name}, in "
            f"{unit_of(found.label)}. Red raises the value, and blue lowers it.\n"
            f"It is how much the value falls when that part is {how}."
        )
        figure.suptitle(_title(found, name) + "\n", fontweight="bold", linespacing=0.6)
        out = io.BytesIO()
        figure.savefig(out, format="png", bbox_inches="tight", pad_inches=0.2)
    return out.getvalue()


def encode_ply(found: Explanation) -> bytes:
    """Points from the plot's corner and the ground, with their colours and their cells' effects."""
    fields = dict.fromkeys(("x", "y", "z"), "<f4") | dict.fromkeys(("red", "green", "blue"), "u1")
    effects = found.heat
    columns = [*found.sample.points.T, *_scale(found).to_rgba(effects, bytes=True).T[:3], effects]
    rows = np.rec.fromarrays(columns, dtype=[*fields.items(), ("scalar_effect", "<f4")])
    header = [
        *("ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"),
        *(
            f"property {'uchar' if kind == 'u1' else 'float'} {name}"
            for name, kind in fields.items()
        ),
        *("property float scalar_effect", "end_header", ""),
    ]
    return "\n".join(header).encode() + rows.tobytes()
