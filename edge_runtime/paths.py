"""Paths in a config file start at that file's folder."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo


def beside_config(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "") / path.expanduser()


LocalPath = Annotated[Path, AfterValidator(beside_config)]
