"""Whole-field prediction and cutting on simulated fields, beside careful scripts.

Each figure is the wall time and peak memory of a fresh process, on all cores.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def _shapes(plots, crs):
    """The scripts' own plot reader."""
    import pyproj
    import shapely

    way = pyproj.Transformer.from_crs("OGC:CRS84", crs, always_xy=True)
    shapes = shapely.get_parts(shapely.from_geojson(plots.read_text()))
    return shapely.transform(shapes, lambda xy: np.column_stack(way.transform(*xy.T)))


def laspy_script(path, plots):
    """Parallel decoding of only the needed fields, boxes before polygons, and all kept in memory.

    Each chunk is sorted along x once, so that a plot's box costs a slice, and not a pass.
    """
    import laspy
    import shapely

    layers = laspy.DecompressionSelection
    needed = layers.XY_RETURNS_CHANNEL | layers.Z | layers.CLASSIFICATION | layers.FLAGS
    with laspy.open(path, decompression_selection=needed) as reader:
        shapes = _shapes(plots, reader.header.parse_crs())
        shapely.prepare(shapes)
        tree, bounds, parts = shapely.STRtree(shapes), shapely.bounds(shapes), [[] for _ in shapes]
        for chunk in reader.chunk_iterator(1_000_000):
            x, y, z, classes = map(np.asarray, (chunk.x, chunk.y, chunk.z, chunk.classification))
            order = np.argsort(x)
            xs, ys = x[order], y[order]
            for plot in tree.query(shapely.box(xs[0], y.min(), xs[-1], y.max())):
                first, last = np.searchsorted(xs, bounds[plot, ::2])
                band = ys[first:last]
                rows = order[first:last][(band >= bounds[plot, 1]) & (band <= bounds[plot, 3])]
                rows = rows[shapely.contains_xy(shapes[plot], x[rows], y[rows])]
                parts[plot].append((np.column_stack([x[rows], y[rows], z[rows]]), classes[rows]))
    clouds = ([np.concatenate(column) for column in zip(*own, strict=True)] for own in parts)
    return [len(xyz) for xyz, _ in clouds]


def rasterio_script(path, plots):
    import rasterio
    import rasterio.mask

    with rasterio.open(path) as raster:
        cuts = (rasterio.mask.mask(raster, [x], crop=True) for x in _shapes(plots, raster.crs))
        return [int(np.count_nonzero(pixels[0])) for pixels, _ in cuts]


def ours(path, plots):
    from edge_runtime.mapping.field import FieldFiles
    from edge_runtime.mapping.opening import open_field
    from edge_runtime.preprocess.base import ReadOptions
    from edge_runtime.progress import silent

    files = FieldFiles([path], plots)
    with open_field(files, files.read_plots(), ReadOptions(), path.suffix == ".laz", 1) as field:

        def cut(plot):
            if field.clouds:
                return len(field.clouds.cloud(plot).xyz)
            shape = field.shape(plot)
            return int(np.count_nonzero(field.mosaic.clip(shape, shape).valid))

        return field.each(cut, "", silent)


def measured(*args):
    """Seconds, megabytes and the output of a Python module."""
    started = time.perf_counter()
    command = [sys.executable, "-m", *map(str, args)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        out = process.stdout.read()
        _, code, usage = os.wait4(process.pid, 0)
    assert code == 0, command
    return time.perf_counter() - started, usage.ru_maxrss / 1024, out.decode()


def bundle_for(name):
    """The default recipe, trained on 60 plots of the small field."""
    from benchmarks.big_fields import CACHE, field_file

    source, labels, plots = (field_file(200, x) for x in (name, "labels.csv", "plots.geojson"))
    run, bundle = CACHE / f"run{source.suffix}", CACHE / f"model{source.suffix}.bundle"
    if not bundle.exists():
        options = ("--label", "agb", "--unit", "g/m2", "--field", source, "--plots", plots)
        measured("edge_runtime", "train", labels, *options, "--out", run)
        measured("edge_runtime", "export", run, "--target", "cpu-fp32", "--out", bundle)
    return bundle


def main():
    from benchmarks.big_fields import field_file

    measured("benchmarks.big_fields")  # Here, its memory would count towards every child's peak.
    print("| Input | Plots | Script | Cutting | Ratio | `predict` | With a value |")
    print("|---" * 7 + "|")
    for name in ("format6.laz", "format3.laz", "mosaic.tif"):
        bundle = bundle_for(name)
        script = "laspy_script" if name.endswith("laz") else "rasterio_script"
        for count, rounds in ((200, 3), (2000, 1)):
            path, plots = field_file(count, name), field_file(count, "plots.geojson")
            with path.open("rb") as file:  # so that every contender finds it in the page cache
                while file.read(1 << 24):
                    pass
            jobs = [("benchmarks.whole_field", x, path, plots) for x in (script, "ours")]
            jobs.append(("edge_runtime", "predict", bundle, path, "--plots", plots))
            laps = [[measured(*job) for job in jobs] for _ in range(rounds)]
            theirs, own, whole = (sorted(runs)[rounds // 2] for runs in zip(*laps, strict=True))
            assert json.loads(theirs[2]) == json.loads(own[2]), "the cuts differ"
            cells = [f"{seconds:.1f} s, {mb:,.0f} MB" for seconds, mb, _ in (theirs, own, whole)]
            cells.insert(2, f"{theirs[0] / own[0]:.2f}x")
            size = f"{name}, {path.stat().st_size / 1e6:,.0f} MB"
            print(
                f"| {size} | {count} | {' | '.join(cells)} | {whole[2].count(',ok,')} |", flush=True
            )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(globals()[sys.argv[1]](*map(Path, sys.argv[2:]))))
    else:
        main()
