"""Results as rows of CSV and as GeoJSON features, for a station and for a device's own store."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pydantic_core import to_json

from edge_runtime.formats.plots import distinct_names
from edge_runtime.formats.table import format_csv
from edge_runtime.messages import Result

UNFINISHED = "unfinished"
MAX_NAMES = 256  # of labels, and of quality measures
_FIRST = ("plot_id", "status")
_ORIGIN = ("device", "survey", "model", "model_hash", "revision", "time", "id")
_LAST = ("flags", "detail", "lon", "lat", *_ORIGIN)
Cell = str | float | None


class Row(NamedTuple):
    device: str
    result: Result
    geometry: str | None  # GeoJSON


def unfinished(survey: str, model: str, plot_id: str) -> Result:
    """The row of a plot that has an outline and no result."""
    blank = dict.fromkeys(("id", "time", "model_hash"), "")
    return Result.model_validate(
        {"survey": survey, "model": model, "plot_id": plot_id, "status": UNFINISHED}
        | {"revision": 0, "values": {}, **blank}
    )


def with_unfinished(
    device: str,
    survey: str,
    results: Sequence[Result],
    outlines: dict[str, str],
    models: Iterable[str] = (),
) -> list[Row]:
    """A survey's current results, and a row for each model and outlined plot without one."""
    done = {(result.model, result.plot_id) for result in results}
    names = sorted({*models, *(model for model, _ in done)}) or [""]
    lacking = [(m, plot_id) for plot_id in outlines for m in names if (m, plot_id) not in done]
    every = [*results, *(unfinished(survey, *key) for key in lacking)]
    every.sort(key=lambda result: (result.plot_id, result.model))
    return [Row(device, result, outlines.get(result.plot_id)) for result in every]


class Columns:
    """`predict`'s columns, and then where each row came from. Labels join as they are met."""

    def __init__(self, results: Iterable[Result] = ()) -> None:
        self.overflowed = False
        self._labels: dict[str, None] = {}
        self._measures: dict[str, None] = {}
        self._name()
        for result in results:
            self.learn(result)

    def learn(self, result: Result) -> bool:
        """True if the columns have changed."""
        changed = False
        for known, names in ((self._labels, result.values), (self._measures, result.quality)):
            for name in names:
                if name not in known and len(known) >= MAX_NAMES:
                    self.overflowed = True
                elif name not in known:
                    known[name], changed = None, True
        if changed:
            self._name()
        return changed

    def _name(self) -> None:
        labels = self._labels
        numbers = [
            *labels,
            *(f"{name}_{end}" for name in labels for end in ("low", "high")),
            *(f"{name}_raw" for name in labels),
            *(f"{name}_sample" if name in labels else name for name in self._measures),
        ]
        words = [f"{name}_{what}" for name in labels for what in ("unit", "basis")]
        fixed = [*_FIRST, "coverage", *_LAST]  # These keep their names, whatever a label's is.
        free = distinct_names([*fixed, *numbers, *words])[len(fixed) :]
        self.header = [*_FIRST, *free[: len(numbers)], "coverage", *free[len(numbers) :], *_LAST]
        kinds = {"lon": "CoordX", "lat": "CoordY", "revision": "Integer", "coverage": "Real"}
        kinds |= dict.fromkeys(free[: len(numbers)], "Real")
        self.csvt = ",".join(kinds.get(name, "String") for name in self.header) + "\n"

    def cells(self, row: Row) -> list[Cell]:
        result = row.result
        values = [result.values.get(name) for name in self._labels]
        return [
            result.plot_id,
            result.status,
            *(x.value if x else None for x in values),
            *(end for x in values for end in ((x.low, x.high) if x else (None, None))),
            *(x.raw if x else None for x in values),
            *map(result.quality.get, self._measures),
            result.coverage,
            *(word for x in values for word in ((x.unit, x.basis) if x else (None, None))),
            " ".join(result.flags),
            result.detail,
            result.lon,
            result.lat,
            row.device,
            result.survey,
            result.model,
            result.model_hash,
            result.revision or None,
            result.time or None,
            result.id or None,
        ]

    def feature(self, row: Row, cells: list[Cell]) -> str:
        """With no outline, a plot is a point; with no place either, it has no geometry."""
        place = [row.result.lon, row.result.lat]
        point = None if None in place else {"type": "Point", "coordinates": place}
        geometry = row.geometry or to_json(point).decode()
        properties = to_json(dict(zip(self.header, cells, strict=True))).decode()
        return f'{{"type": "Feature", "properties": {properties}, "geometry": {geometry}}}'


def csv_line(cells: Sequence[Cell]) -> str:
    return format_csv(cells, [])  # type: ignore[arg-type]


def csv_file(lines: Iterable[str], plain_ascii: bool) -> Iterator[bytes]:
    """Excel takes a file for UTF-8 only if it begins with a byte order mark."""
    yield b"" if plain_ascii else "\N{ZERO WIDTH NO-BREAK SPACE}".encode()
    yield from map(str.encode, lines)


def geojson_file(features: Iterable[str]) -> Iterator[bytes]:
    yield b'{"type": "FeatureCollection", "features": ['
    for number, feature in enumerate(features):
        yield f"{',' if number else ''}\n{feature}".encode()
    yield b"\n]}\n"


def csv_text(rows: Sequence[Row]) -> str:
    columns = Columns(row.result for row in rows)
    return format_csv(columns.header, map(columns.cells, rows))


def to_csv(rows: Sequence[Row]) -> bytes:
    text = csv_text(rows)
    return b"".join(csv_file([text], text.isascii()))


def to_geojson(rows: Sequence[Row]) -> bytes:
    columns = Columns(row.result for row in rows)
    return b"".join(geojson_file(columns.feature(row, columns.cells(row)) for row in rows))


def to_fly_again(rows: Sequence[Row]) -> list[Row]:
    """Each plot that lacks a value from some model, once, so that the list is a plot file."""
    lacking = (row for row in rows if row.result.status != "ok")
    return list({(x.device, x.result.survey, x.result.plot_id): x for x in lacking}.values())
