"""`inspect --plots`: what lies in each plot, with no model."""

from pathlib import Path
from typing import Any

import numpy as np

from edge_runtime.errors import SampleError
from edge_runtime.formats.cloud import NOISE_CLASSES, Cloud
from edge_runtime.mapping.cloud_files import CloudFile
from edge_runtime.mapping.field import Field, FieldFiles
from edge_runtime.mapping.opening import open_field, open_inputs
from edge_runtime.preprocess.base import GROUND_METHODS, ReadOptions
from edge_runtime.preprocess.ground import heights_m
from edge_runtime.progress import Progress, silent


def _heights(field: Field, plot: int, ground: str | None) -> dict[str, Any]:
    """Of every point but noise: no strays are removed, and heights below the ground count."""
    cloud, coverage = field.cloud(plot)
    cell_m2 = field.mosaic.pixel_m**2 if field.mosaic else None
    facts = {"points": len(cloud.xyz), "coverage": round(coverage, 3)}
    if not ground or not len(cloud.xyz):
        return facts
    x, y = zip(cloud.xyz[:, :2].min(axis=0), cloud.xyz[:, :2].max(axis=0), strict=True)
    heights = _signal(
        cloud, heights_m(cloud, ground if ground in GROUND_METHODS else Path(ground), x, y)
    )
    if len(heights):
        facts |= {"mean_m": heights.mean(), "p95_m": np.quantile(heights, 0.95)}
        facts |= {"volume_m3": heights.sum() * cell_m2} if cell_m2 else {}
    return {key: x if key == "points" else round(float(x), 4) for key, x in facts.items()}


def _signal(cloud: Cloud, heights: Any) -> Any:
    noise = False if cloud.classes is None else np.isin(cloud.classes, NOISE_CLASSES)
    return heights[~(noise | np.isnan(heights))]


def _bands(field: Field, plot: int) -> dict[str, Any]:
    assert field.mosaic
    clip = field.mosaic.clip(field.shape(plot), field.shape(plot))
    facts = {"pixels": int(clip.valid.sum()), "coverage": round(clip.coverage, 3)}
    for band, plane in zip(field.mosaic.bands, clip.planes, strict=True):
        if facts["pixels"]:
            facts[f"mean_{band}"] = float(f"{plane[clip.valid].mean(dtype=float):.7g}")
    return facts


def describe_plots(
    files: FieldFiles, options: ReadOptions, progress: Progress = silent
) -> list[dict[str, Any]]:
    """Each plot's coverage, with its band means, or its heights if a ground is given."""
    plots = files.read_plots()
    as_points = bool(options.ground) or isinstance(open_inputs(files)[0][0], CloudFile)
    with open_field(files, plots, options, as_points, 1.0, progress) as field:

        def describe(plot: int) -> dict[str, Any]:
            try:
                facts = _heights(field, plot, options.ground) if as_points else _bands(field, plot)
            except SampleError as error:
                facts = {"status": error.status, "detail": str(error)}
            return {"plot_id": plots.ids[plot], **facts}

        return field.each(describe, "Measuring", progress)
