"""LAS and LAZ files."""

import datetime
import functools
import io
import struct
from typing import IO, TYPE_CHECKING, Any

import laspy
import lazrs
import numpy as np

from edge_runtime.arrays import F64, Array
from edge_runtime.errors import bad_input
from edge_runtime.formats.cloud import NOISE_CLASSES, Cloud, check_count, check_whole

if TYPE_CHECKING:
    import pyproj

_UNIT_CODES = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}
_LINEAR_UNIT_KEY, _VERTICAL_CRS_KEY, _VERTICAL_UNIT_KEY = 3076, 4096, 4099
_CHUNK_POINTS = 50_000
_LARGEST_PARALLEL_CHUNK = 1_000_000  # Each thread holds a whole chunk.
_LAYERS = laspy.DecompressionSelection
_NEEDED = _LAYERS.XY_RETURNS_CHANNEL | _LAYERS.Z | _LAYERS.CLASSIFICATION | _LAYERS.FLAGS


def _check_layout(file: IO[bytes], size: int) -> None:
    """Refuse counts that the file cannot hold: laspy would loop on them, and lazrs would abort."""

    def numbers(layout: str, at: int) -> tuple[Any, ...]:
        file.seek(at)
        return struct.unpack(layout, file.read(struct.calcsize(layout)))

    points_at, records, point_format = numbers("<IIB", 96)
    if points_at > size or records * 54 > points_at:
        raise bad_input("the file is truncated: it ends inside its LAS header")
    if numbers("B", 25)[0] >= 4:
        extended_at, extended = numbers("<QI", 235)
        for _ in range(extended):
            if extended_at + 60 <= size:
                extended_at += numbers("<Q", extended_at + 20)[0]
            if (extended_at := extended_at + 60) > size:
                raise bad_input("the file is truncated: its last LAS records are missing")
    if point_format & 0x80:
        (table_at,) = numbers("<q", points_at)
        if table_at == -1:  # A writer that cannot seek puts the address last.
            (table_at,) = numbers("<q", size - 8)
        if not points_at < table_at <= size - 8:
            raise bad_input("the file is truncated: its LAZ chunk table is missing")
        if numbers("<I", table_at + 4)[0] > size // 20:
            raise bad_input("the LAZ chunk table is damaged")


def _check_layers(file: IO[bytes], start: int, lengths: tuple[int, ...], point_size: int) -> None:
    """A chunk has one raw point, a count, and the sizes of its layers, which lazrs allocates."""
    for length in filter(None, lengths):
        file.seek(start + point_size + 4)
        if sum(struct.unpack("<9I", file.read(36))) > length:
            raise bad_input("a LAZ chunk claims more data than it holds")
        start += length


def open_las(file: IO[bytes], limit: int, parallel: bool = False) -> laspy.LasReader:
    """A reader of positions and classes, if the file can hold what its header claims."""
    size = file.seek(0, io.SEEK_END)
    _check_layout(file, size)
    file.seek(0)
    reader = laspy.open(file, laz_backend=laspy.LazBackend.Lazrs, decompression_selection=_NEEDED)
    header = reader.header
    check_count(header.point_count, limit)
    if not np.isfinite([header.scales, header.offsets]).all() or not header.scales.all():
        raise bad_input("the LAS header's scales or offsets are damaged")
    held = (size - header.offset_to_point_data) // header.point_format.size
    if header.are_points_compressed and header.point_count:
        file.seek(header.offset_to_point_data)
        layout = lazrs.LazVlr(header.vlrs.get("LasZipVlr")[0].record_data)
        counts, lengths = zip(*lazrs.read_chunk_table(file, layout), strict=True)
        if sum(lengths) > size or layout.item_size() != header.point_format.size:
            raise bad_input("the LAZ chunk table is damaged")
        if header.point_format.id >= 6:
            _check_layers(file, header.offset_to_point_data + 8, lengths, layout.item_size())
        held = sum(counts)
        if parallel and max(counts) <= _LARGEST_PARALLEL_CHUNK:
            reader.laz_backend = laspy.LazBackend.LazrsParallel
    check_whole(held, header.point_count)
    file.seek(header.offset_to_point_data)
    return reader


@functools.lru_cache(maxsize=16)
def _vertical_unit(epsg: int) -> float | None:
    import pyproj

    try:
        return pyproj.CRS.from_epsg(epsg).axis_info[-1].unit_conversion_factor
    except pyproj.exceptions.CRSError:
        return None


def georeference(
    header: laspy.LasHeader,
) -> "tuple[tuple[float | None, float | None], pyproj.CRS | None]":
    """What the file states: metres per horizontal and per vertical unit, and the CRS."""
    keys = {
        key.id: key.value_offset
        for record in header.vlrs.get("GeoKeyDirectoryVlr")
        for key in record.geo_keys
    }
    across = _UNIT_CODES.get(keys.get(_LINEAR_UNIT_KEY, 0))
    up = _UNIT_CODES.get(keys.get(_VERTICAL_UNIT_KEY, 0))
    if up is None and _VERTICAL_CRS_KEY in keys:
        up = _vertical_unit(keys[_VERTICAL_CRS_KEY])
    records = [*header.vlrs, *(header.evlrs or ())]
    crs = header.parse_crs() if any(r.user_id == "LASF_Projection" for r in records) else None
    if crs is not None:
        if crs.is_geocentric:
            raise bad_input(f"the CRS ({crs.name}) is not a map's; reproject the cloud")
        factors = [axis.unit_conversion_factor for axis in crs.axis_info]
        across = None if crs.is_geographic else across or factors[0]
        up = factors[2] if len(factors) > 2 else up
    return (across, up), crs


def read_las(data: bytes, unit_m: float, limit: int) -> Cloud:
    with open_las(io.BytesIO(data), limit) as reader:
        count, ((across, up), crs) = reader.header.point_count, georeference(reader.header)
        if crs is not None and crs.is_geographic:
            raise bad_input(f"the CRS ({crs.name}) is not a map projection; reproject the cloud")
        xyz, classes, done = np.empty((3, count)).T, np.empty(count, np.uint8), 0
        for chunk in reader.chunk_iterator(_CHUNK_POINTS):
            rows = slice(done, done := done + len(chunk))
            xyz[rows, 0], xyz[rows, 1], xyz[rows, 2] = chunk.x, chunk.y, chunk.z
            classes[rows] = np.where(chunk.withheld, NOISE_CLASSES[0], chunk.classification)
    check_whole(done, count)
    across = across or unit_m
    return Cloud.from_rows(xyz, classes, (across, up or across), crs.to_wkt() if crs else None)


def encode_las(cloud: Cloud, compress: bool = True) -> bytes:
    """A cloud with no CRS, to the millimetre."""
    header = laspy.LasHeader(point_format=0, version="1.2")
    header.scales, header.offsets = np.full(3, 0.001), np.floor(cloud.xyz.min(axis=0))
    return _encode(header, cloud.xyz, cloud.classes, compress)


def encode_placed(cloud: Cloud) -> bytes:
    """LAZ in the cloud's CRS, to a tenth of a millimetre. The same cloud gives the same bytes."""
    header, xyz = laspy.LasHeader(point_format=6, version="1.4"), cloud.xyz / cloud.metres_per_unit
    header.scales, header.offsets = np.full(3, 0.0001), np.floor(xyz.min(axis=0))
    header.creation_date = datetime.date(2000, 1, 1)
    if cloud.crs_wkt:
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(cloud.crs_wkt))
        header.global_encoding.wkt = True
    return _encode(header, xyz, cloud.classes, True)


def _encode(header: laspy.LasHeader, xyz: F64, classes: Array | None, compress: bool) -> bytes:
    las = laspy.LasData(header)
    las.xyz = xyz
    if classes is not None:
        las.classification = classes
    buffer = io.BytesIO()
    las.write(buffer, do_compress=compress, laz_backend=laspy.LazBackend.Lazrs)
    return buffer.getvalue()
