"""`predict`: files in, a table out."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge_runtime.errors import InputError, SampleError
from edge_runtime.files import first_among, write_atomically
from edge_runtime.formats.sample import read_sample
from edge_runtime.formats.table import format_csv
from edge_runtime.messages import Estimate
from edge_runtime.parallel import in_parallel
from edge_runtime.progress import Progress, silent

if TYPE_CHECKING:
    from edge_runtime.predictor import Predictor

RESERVED_COLUMNS = ("plot_id", "status", "flags", "detail", "file", "model_hash")


def find_samples(inputs: Sequence[Path], suffixes: Sequence[str]) -> list[Path]:
    """The files given, and the samples directly inside the folders given."""
    files = []
    for path in inputs:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if not path.is_dir():
            files.append(path)
            continue
        found = [p for p in path.glob("[!.]*") if p.suffix.lower() in suffixes]
        if not found:
            raise InputError(f"{path} holds no {', '.join(suffixes)} files.")
        files += sorted(found)
    return files


def predict_files(
    predictor: "Predictor",
    files: Sequence[Path],
    progress: Progress = silent,
    masks: Sequence[Path] | None = None,
) -> list[Estimate]:
    """With `masks`, each photo that gets a value has its class mask saved there."""
    from edge_runtime.pipeline import guarded

    def predict(n: int) -> Estimate:
        if masks:
            return _with_mask(predictor, files[n], masks[n])
        return guarded(predictor, lambda: predictor.predict_file(files[n]))

    return in_parallel(predict, range(len(files)), "Predicting", progress)


def result_columns(predictor: "Predictor", estimates: Sequence[Estimate]) -> dict[str, list[Any]]:
    """From `status` to `detail`, as every table and map of results has them."""
    names = [label.name for label in predictor.outputs]
    parts = [(name, name, "value") for name in names]
    parts += [(f"{name}_{end}", name, end) for name in names for end in ("low", "high")]
    parts += [(f"{name}_raw", name, "raw") for name in names if predictor.corrections]
    return {
        "status": [x.status for x in estimates],
        **{key: [getattr(x.values[name], part) for x in estimates] for key, name, part in parts},
        **{
            f"{name}_sample" if name in names else name: [x.quality.get(name) for x in estimates]
            for name in predictor.model.domain
        },
        "flags": [" ".join(x.flags) for x in estimates],
        "detail": [x.detail or "" for x in estimates],
    }


def results_csv(
    predictor: "Predictor", files: Sequence[Path], estimates: Sequence[Estimate]
) -> str:
    columns = {
        "plot_id": [path.stem for path in files],
        **result_columns(predictor, estimates),
        "file": [str(path) for path in files],
        "model_hash": [predictor.bundle.hash] * len(files),
    }
    return format_csv(list(columns), zip(*columns.values(), strict=True))


def mask_paths(folder: Path, files: Sequence[Path]) -> list[Path]:
    paths = [folder / f"{path.stem}.png" for path in files]
    if len(set(paths)) < len(paths) or first_among(paths, files):
        raise InputError(f"Masks in {folder} would replace an input or each other.")
    return paths


def _with_mask(predictor: "Predictor", photo: Path, path: Path) -> Estimate:
    """A palette PNG: its values are the numbers of the classes, and each has a colour."""
    from edge_runtime.formats.image import encode_png

    try:
        estimate, mask = predictor.segment(read_sample(photo))
    except SampleError as error:
        return predictor.refusal(error)
    if estimate.status == "ok":
        write_atomically(path, encode_png(mask, palette=True))
    return estimate
