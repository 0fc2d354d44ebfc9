"""Small simulated fields as files, written with laspy, rasterio and json alone."""

import functools
import json

import laspy
import numpy as np
import pyproj
import rasterio
import shapely

from edge_runtime.sim.trial import simulate_plots

UTM, ORIGIN = "EPSG:32755", np.array([447_000.0, 6_100_000.0])


def moved(xy, source, target):
    way = pyproj.Transformer.from_crs(source, target, always_xy=True)
    return np.column_stack(way.transform(*np.transpose(xy)))


def write_plots(path, shapes, crs=UTM, stated=True, **columns):
    """`shapes` are in UTM, and are written in `crs`."""
    shapes = shapely.transform(np.array(shapes), lambda xy: moved(xy, UTM, crs))
    features = [
        {
            "type": "Feature",
            "properties": {name: cells[n] for name, cells in columns.items()},
            "geometry": shapely.geometry.mapping(shape),
        }
        for n, shape in enumerate(shapes)
    ]
    top = {"type": "FeatureCollection", "features": features}
    if stated:
        top["crs"] = {"type": "name", "properties": {"name": crs}}
    path.write_text(json.dumps(top))
    return path


def write_las(path, xyz, classes=None, crs=UTM, point_format=6, scales=(1e-3,) * 3):
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = np.array(scales), np.floor(xyz.min(axis=0))
    if crs:
        header.add_crs(pyproj.CRS(crs))
    las = laspy.LasData(header)
    las.xyz = xyz
    if classes is not None:
        las.classification = classes
    las.write(path)
    return path


def write_raster(path, planes, corner, pixel, crs=UTM, bands=None, **options):
    """`corner` is the top left one."""
    planes = np.asarray(planes).reshape(-1, *np.shape(planes)[-2:])
    count, height, width = planes.shape
    place = rasterio.Affine(pixel, 0, corner[0], 0, -pixel, corner[1])
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, place, planes.dtype, **options
    ) as raster:
        raster.write(planes)
        if bands:
            raster.descriptions = bands
    return path


@functools.cache
def wheat_plots(count=4):
    """Plots of 1 x 1 m in a row, 2 m apart: their outlines, and each one's points and classes."""
    shapes, clouds = [], []
    for n, plot in enumerate(simulate_plots(count, seed=5)):
        corner = ORIGIN + np.array([2 * n, 0])
        xyz = (plot.cloud.xyz + np.r_[corner, 0]).round(3)
        shapes.append(shapely.box(*corner - 0.0005, *corner + 1.0005))
        inside = shapely.contains_xy(shapes[-1], *xyz[:, :2].T)
        clouds.append((xyz[inside], plot.cloud.classes[inside]))
    return shapes, clouds


def merged(clouds):
    return tuple(np.concatenate(part) for part in zip(*clouds, strict=True))


def values(rows, label="agb"):
    return [float(row[label]) if row[label] else None for row in rows]
