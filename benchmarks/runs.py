"""The runs and bundles behind the published figures.

Each is made when first needed and kept in runs/accuracy, so an interrupted benchmark resumes.
All of them together take about an hour and a half of one core.
"""

from dataclasses import replace
from pathlib import Path

from benchmarks.common import DATA
from edge_export.exporting import export
from edge_export.options import ExportOptions
from edge_runtime.cli.terminal import progress_bars
from edge_runtime.predictor import Predictor
from edge_runtime.preprocess.base import ReadOptions
from edge_train.request import Request
from edge_train.training import train

FOLDER = Path("runs/accuracy")
_FOREST = Request(DATA / "forest/labels.csv", ["agb_t_ha"], ["t/ha"], bases=["dry"])
CLOUDS = {
    "tundra": Request(
        DATA / "tundra/labels.csv",
        ["agb_g_m2"],
        ["g/m2"],
        bases=["dry"],
        options=ReadOptions(ground="none"),
    ),
    "forest": _FOREST,
    "sites": replace(_FOREST, leave_out="site"),
}
_CLOUD_RECIPES = {"height-profile": [], "voxel-index": [], "bmp-net": ["epochs=30"]}
PASTURE = Request(DATA / "pasture/labels.csv", ["Dry_Total_g"], ["g"], bases=["dry"])
_SHORT = ["size=128", "epochs=30"]
REQUESTS = {
    **{
        f"{name}-{recipe}": replace(request, recipe=recipe, settings=settings)
        for name, request in CLOUDS.items()
        for recipe, settings in _CLOUD_RECIPES.items()
    },
    "pasture-dinov2-ridge": PASTURE,
    "pasture-fractal": replace(PASTURE, recipe="fractal"),
    "pasture-bioumixer": replace(PASTURE, recipe="bioumixer", settings=_SHORT),
    "pasture-deeplab-forest": replace(
        PASTURE,
        masks=DATA / "wheat-masks/labels.csv",
        settings=["size=128", "square=true", "epochs=10"],
    ),
    "wheat-masks-deeplab-forest": Request(
        DATA / "wheat-masks/labels.csv", ["mask"], [], settings=["classes=[soil,plant]"]
    ),
    "maize-spectral-cnn": Request(DATA / "maize/labels.csv", ["yield_bu_ac"], ["bu/ac"]),
}
EXPORTS = {
    "fp32": ExportOptions(target="cpu-fp32"),
    "int8": ExportOptions(target="cpu-int8"),
    "fp32-auto": ExportOptions(target="cpu-fp32", prune="auto"),
    "fp32-auto-1024": ExportOptions(target="cpu-fp32", prune="auto", points=1024),
}


def trained(name, request=None):
    with progress_bars() as progress:
        return train(request or REQUESTS[name], FOLDER / name, progress)


def exported(name, key):
    path = FOLDER / name / f"{key}.bundle"
    if not path.exists():
        with progress_bars() as progress:
            export(trained(name), path, EXPORTS[key], progress=progress)
    return Predictor(path)
