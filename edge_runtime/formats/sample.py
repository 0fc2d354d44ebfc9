"""Decoding one sample from its bytes, whatever its file is called."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from edge_runtime.errors import InputError, SampleError, bad_input
from edge_runtime.files import read_bytes
from edge_runtime.formats.cloud import MAX_POINTS, Cloud
from edge_runtime.formats.ply import read_ply
from edge_runtime.formats.xyz import read_xyz
from edge_runtime.units import METRES_PER, LengthUnit

if TYPE_CHECKING:
    from edge_runtime.formats.image import Image

MAX_SAMPLE_BYTES = 1 << 30
CLOUD_SUFFIXES = (".pcd", ".ply", ".las", ".laz", ".xyz")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")
IMAGE_FORMATS = ("JPEG", "PNG", "TIFF")
_SIGNATURES = {
    "LAS": rb"LASF",
    "PLY": rb"(\xef\xbb\xbf)?ply\s",
    "PCD": rb"(\xef\xbb\xbf)?(# \.PCD|(#[^\n]*\n|\s)*(VERSION|FIELDS) )",
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
}


def read_sample(path: Path) -> bytes:
    """A sample file's bytes, or a `SampleError`."""
    try:
        return read_bytes(path, MAX_SAMPLE_BYTES)
    except InputError as error:
        status = "bad_input" if isinstance(error.__cause__, OSError) else "too_large"
        raise SampleError(status, str(error).rstrip(".")) from error


def file_format(data: bytes) -> str:
    head = data[:4096]
    return next((name for name, sign in _SIGNATURES.items() if re.match(sign, head)), "XYZ")


@contextmanager
def decoding(name: str) -> Iterator[str]:
    """Turns whatever the decoder of this format raises into a status."""
    try:
        yield name
    except (InputError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # A panic in lazrs does not derive from Exception.
        cause = " ".join(str(error.__cause__ or error).split())[:160]
        raise bad_input(f"the {name} file is truncated or damaged ({cause})") from error


def _decoding(data: bytes) -> AbstractContextManager[str]:
    if not data:
        raise bad_input("the sample is empty")
    return decoding(file_format(data))


def read_cloud(data: bytes, unit: LengthUnit = "m", limit: int = MAX_POINTS) -> Cloud:
    """Decode a cloud into metres. `unit` applies to a file that states none."""
    unit_m = METRES_PER[unit]
    with _decoding(data) as name:
        if name in IMAGE_FORMATS:
            raise SampleError(
                "wrong_kind", f"a {name} image was given, and a point cloud is needed"
            )
        # The libraries are slow to import, and most users need only one.
        if name == "LAS":
            from edge_runtime.formats.las import read_las

            return read_las(data, unit_m, limit)
        if name == "PCD":
            from edge_runtime.formats.pcd import read_pcd

            return Cloud.from_columns(read_pcd(data, limit), (unit_m, unit_m))
        if name == "PLY":
            return Cloud.from_columns(read_ply(data, limit), (unit_m, unit_m))
        return read_xyz(data, unit_m, limit)


def read_image(data: bytes, at_least: tuple[int, int] | None = None) -> "Image":
    """Decode an image. If `at_least` (long and short side) is enough, a JPEG is much faster."""
    from edge_runtime.formats.image import read_photo

    with _decoding(data) as name:
        if name not in IMAGE_FORMATS:
            raise SampleError("wrong_kind", "not a JPEG, PNG or TIFF image")
        if name != "TIFF":
            return read_photo(data, name, at_least)
        try:
            from edge_runtime.formats.tiff import read_tiff
        except ImportError as error:
            raise bad_input("TIFF needs the geo extra: pip install '.[geo]'") from error
        return read_tiff(data)
