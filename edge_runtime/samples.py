"""Saving each plot's sample in flight, with a table that lacks only the labels."""

from pathlib import Path
from urllib.parse import quote

from edge_runtime.errors import InputError
from edge_runtime.field.survey import Sample
from edge_runtime.files import write_atomically
from edge_runtime.formats.cloud import Cloud
from edge_runtime.formats.las import encode_las
from edge_runtime.formats.table import format_csv

_HEADER = ("path", "plot_id")


def _file_name(text: str) -> str:
    return quote(text, safe="").replace(".", "%2E")


def _append(table: Path, row: list[str]) -> None:
    lines = format_csv(_HEADER, [row]).encode()
    with table.open("a+b") as out:
        if size := out.tell():
            out.seek(size - 1)  # An editor may have left a typed label with no newline after it.
            lines = b"\n" * (out.read() != b"\n") + lines.partition(b"\n")[2]
        out.write(lines)


class SampleFolder:
    """A later pass replaces a plot's file. A table only grows, so typed labels are never lost."""

    def __init__(self, root: Path, survey: str) -> None:
        self._folder = root / _file_name(survey)
        self.problem: str | None = None

    def save(self, sample: Sample) -> None:
        """Results matter more than samples, so a full disk is only reported."""
        name = _file_name(sample.plot_id)
        if isinstance(sample.data, Cloud):
            kind, file, data = "clouds", f"{name}.laz", encode_las(sample.data)
        else:
            from edge_runtime.formats.image import encode_png

            pixels = sample.data.pixels
            data = encode_png(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
            kind, file = "images", f"{name}.{sample.tile + 1}.png"
        path, table = self._folder / kind / file, self._folder / f"{kind}.csv"
        try:
            is_new = not path.exists()
            write_atomically(path, data)
            if is_new:
                _append(table, [f"{kind}/{file}", sample.plot_id])
            self.problem = None
        except (InputError, OSError) as error:
            self.problem = str(error)
