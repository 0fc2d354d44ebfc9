"""The bundle: one zip file with all that a device needs to run a model and to check it."""

import hashlib
import io
import json
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, ValidationError

from edge_runtime.agreement import Limits
from edge_runtime.arrays import Named
from edge_runtime.composition import Composition
from edge_runtime.domain import Range
from edge_runtime.errors import InputError
from edge_runtime.files import read_bytes
from edge_runtime.labels import Label
from edge_runtime.preprocess.bands import BandsPreprocess
from edge_runtime.preprocess.base import ReadOptions
from edge_runtime.preprocess.cloud import CloudPreprocess
from edge_runtime.preprocess.photo import PhotoPreprocess
from edge_runtime.preprocess.silhouette import SilhouettePreprocess
from edge_runtime.schema import Strict, first_problem
from edge_runtime.targets import Target

FORMAT = 2
MAX_BUNDLE_BYTES = 2 << 30
MANIFEST, REFERENCE, EXAMPLE = "manifest.json", "reference.npz", "example"
AnyPreprocess = Annotated[
    CloudPreprocess | PhotoPreprocess | SilhouettePreprocess | BandsPreprocess,
    Field(discriminator="kind"),
]
StageKind = Literal["network", "head"]


class Training(Strict):
    """What `evaluate` needs to judge a model fairly. The first three are by label."""

    units: tuple[str, ...]  # in the label table, before any footprint
    means: tuple[float, ...]
    baseline: tuple[tuple[float, ...], ...]  # weights of the simple features, and then a constant
    samples: tuple[str, ...]  # hashes: of each file, and of each plot's ID with its labels
    groups: dict[str, tuple[str, ...]]  # for each column that grouped rows: hashes of its values
    mask_values: dict[str, tuple[int, ...]] = {}  # of each class, if the labels are their cover


class ModelCard(Strict):
    """What training knows of a model. It passes from the run into the bundle."""

    recipe: str
    labels: tuple[Label, ...]
    preprocess: AnyPreprocess
    domain: dict[str, Range]
    footprint_m: tuple[float, float] | None = None
    simulated: bool = False  # trained on simulated data
    samples: int
    composition: Composition | None = None
    classes: tuple[str, ...] = ()  # of the network's output `class_scores`, if it has one
    fractions: tuple[Label, ...] = ()  # of the composition, with their intervals
    training: Training | None = None


class Manifest(Strict):
    format: int = FORMAT
    model: ModelCard
    target: Target
    stages: tuple[StageKind, ...]  # Each is the file `<kind>.onnx`, run in this order.
    limits: Limits
    example_options: ReadOptions
    example_values: tuple[float, ...]
    steps: tuple[str, ...] = ()  # what export did, in words
    sha256: dict[str, str] = {}


@dataclass(frozen=True)
class Bundle:
    name: str
    manifest: Manifest
    files: dict[str, bytes]

    @cached_property
    def hash(self) -> str:
        return _sha256(self.manifest.model_dump_json(exclude_unset=True).encode())[:12]

    def reference(self) -> Named:
        """Model inputs, stacked, and the trained model's outputs for them under `values`."""
        with np.load(io.BytesIO(self.files[REFERENCE]), allow_pickle=False) as arrays:
            return dict(arrays)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def encode_bundle(manifest: Manifest, files: dict[str, bytes]) -> bytes:
    hashes = {name: _sha256(data) for name, data in files.items()}
    text = manifest.model_copy(update={"sha256": hashes}).model_dump_json(indent=1)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in {MANIFEST: text.encode(), **files}.items():
            # A bare ZipInfo has a fixed date, so that the same model gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def read_bundle(path: Path | str) -> Bundle:
    """Open a bundle and verify its hashes. The model is named after the file."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Make a bundle from a run with `biomass export`.")
    return decode_bundle(read_bytes(path, MAX_BUNDLE_BYTES), path)


def decode_bundle(data: bytes, path: Path) -> Bundle:
    def damaged(cause: object) -> InputError:
        return InputError(f"{path} is not a whole bundle ({cause}). Copy or export it again.")

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BUNDLE_BYTES:
                raise InputError(f"{path} unpacks to more than {MAX_BUNDLE_BYTES >> 30} GiB.")
            fields = json.loads(archive.read(MANIFEST))
            if fields["format"] > FORMAT:
                raise InputError(
                    f"{path} has bundle format {fields['format']}, and this release reads up to "
                    f"{FORMAT}. Upgrade edge-biomass."
                )
            manifest = Manifest.model_validate(fields)
            names = [*(f"{stage}.onnx" for stage in manifest.stages), REFERENCE, EXAMPLE]
            files = {name: archive.read(name) for name in names}
    except ValidationError as error:
        raise damaged(first_problem(error)[1]) from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise damaged(error) from error
    for name, content in files.items():
        if manifest.sha256.get(name) != _sha256(content):
            raise damaged(f"{name} does not match its hash")
    return Bundle(path.stem, manifest, files)
