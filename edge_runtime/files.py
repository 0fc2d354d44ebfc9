"""Reading and writing whole files."""

import os
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path

from edge_runtime.errors import InputError


def split_part(path: Path) -> tuple[Path, str | None]:
    """`trial.gpkg:plots` names one layer of a file, and `cuts.xlsx:June` one sheet."""
    name, _, part = path.name.partition(":")
    return (path.with_name(name), part) if name and part and not path.exists() else (path, None)


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path} is larger than the limit of {limit >> 20} MiB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path, limit: int) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error


def first_among(paths: Iterable[Path], others: Iterable[Path]) -> Path | None:
    """A path that is one of the `others`, by whatever link or letter case it is reached."""

    def identity(path: Path) -> tuple[int, int]:
        return (facts := path.stat()).st_dev, facts.st_ino

    taken = {identity(path) for path in others if path.exists()}
    return next((path for path in paths if path.exists() and identity(path) in taken), None)


def check_outputs(outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    if path := first_among(outputs, (split_part(path)[0] for path in inputs)):
        raise InputError(f"--out {path} is one of the inputs. Choose another name.")


def write_atomically(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Replace `path` so that a crash or power cut leaves either the old file or the new."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.writelines([data] if isinstance(data, bytes | bytearray) else data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
