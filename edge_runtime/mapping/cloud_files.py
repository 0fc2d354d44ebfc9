"""A field's cloud files, read a piece at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyproj

from edge_runtime.arrays import F64, Array
from edge_runtime.formats.cloud import NOISE_CLASSES, check_whole
from edge_runtime.formats.las import georeference, open_las
from edge_runtime.formats.sample import decoding, read_cloud, read_sample
from edge_runtime.mapping.plane import unit_m
from edge_runtime.preprocess.simd import kernel

MAX_FIELD_POINTS = 10_000_000_000  # in one file
PIECE_POINTS = 1_000_000
_WEEK_S = 604_800  # Smaller GPS times count from Sunday, and repeat every week.


@kernel
def scaled(rows: Array, scales: F64, offsets: F64, units: F64, out: F64) -> None:
    """As many coordinates as `out` has columns, by the same arithmetic as for a single sample."""
    for n in range(len(rows)):
        for axis in range(out.shape[1]):
            out[n, axis] = (rows[n, axis] * scales[axis] + offsets[axis]) * units[axis]


class CloudFile:
    """PLY, PCD or text, which has no CRS and is read whole."""

    crs: pyproj.CRS | None = None
    stated_m: tuple[float | None, float | None] = (None, None)  # per unit across, and up
    scales, offsets = np.ones(3), np.zeros(3)
    row_type: type = np.float64
    start_s: float | None = None  # the first point's GPS time, if that has a date

    def __init__(self, path: Path) -> None:
        self.path = path
        xyz = self._read()
        self.count = len(xyz)
        self.bounds = np.array([xyz.min(0, initial=1e12), xyz.max(0, initial=-1e12)])[:, :2]

    def _read(self) -> F64:
        cloud = read_cloud(read_sample(self.path))
        classes = np.zeros(len(cloud.xyz)) if cloud.classes is None else cloud.classes
        if cloud.metres_per_unit != 1:  # Its header named a unit, and it has been converted.
            self.stated_m = (1.0, 1.0)
        return np.column_stack([cloud.xyz, classes])

    def pieces(self) -> Iterator[Array]:
        whole = self._read()
        return (whole[n : n + PIECE_POINTS] for n in range(0, len(whole), PIECE_POINTS))

    def rows(self, piece: Array) -> Array:
        """Some of a piece as (n, 4): x, y and z before scaling, and the class."""
        return piece

    def units(self, crs: pyproj.CRS, given_m: float | None) -> F64:
        """What turns its x and y into the units of `crs`, and its z into metres."""
        across, up = self.stated_m
        across = across or (None if self.crs else given_m) or unit_m(crs)
        to_crs = 1 if self.crs or crs.is_geographic else across / unit_m(crs)
        return np.array([to_crs, to_crs, up or across])


class LasFile(CloudFile):
    row_type = np.int32

    def __init__(self, path: Path) -> None:
        self.path = path
        with decoding("LAS"), path.open("rb") as file, open_las(file, MAX_FIELD_POINTS) as reader:
            header = reader.header
            self.stated_m, crs = georeference(header)
            self.crs = crs and crs.to_2d()
            if header.point_count and "gps_time" in header.point_format.dimension_names:
                start_s = float(reader.read_points(1).gps_time[0])
                self.start_s = start_s if start_s > _WEEK_S else None
        self.count, self.scales, self.offsets = header.point_count, header.scales, header.offsets
        self.bounds = np.array([header.mins, header.maxs])[:, :2]
        self._legacy = header.point_format.id < 6

    def pieces(self) -> Iterator[Array]:
        done = 0
        with decoding("LAS"), self.path.open("rb") as file:
            reader = open_las(file, MAX_FIELD_POINTS, parallel=True)
            for piece in reader.chunk_iterator(PIECE_POINTS):
                done += len(piece)
                yield piece.array
        check_whole(done, self.count)

    def rows(self, piece: Array) -> Array:
        return _unpacked(piece.view(np.uint8).reshape(len(piece), -1), self._legacy)


@kernel
def _unpacked(records: Array, legacy: bool) -> Array:
    """Every point format begins with x, y and z. From format 6 on, the class has its own byte."""
    rows = np.empty((len(records), 4), np.int32)
    for n in range(len(records)):
        for axis in range(3):
            value = np.int64(0)
            for byte in range(4):
                value |= np.int64(records[n, 4 * axis + byte]) << 8 * byte
            rows[n, axis] = np.int32(value)
        flags = records[n, 15]
        withheld = flags & (0x80 if legacy else 0x04)
        rows[n, 3] = NOISE_CLASSES[0] if withheld else flags & 0x1F if legacy else records[n, 16]
    return rows
