"""The service's config file."""

from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from typing_extensions import Self

from edge_runtime.delivery.settings import Mqtt
from edge_runtime.errors import InputError
from edge_runtime.field.settings import ALLEYS, Camera, Lidar, PlotSettings, PoseSettings
from edge_runtime.files import read_text
from edge_runtime.formats.cloud import MAX_POINTS
from edge_runtime.harvest.settings import Harvester
from edge_runtime.paths import LocalPath, beside_config
from edge_runtime.preprocess.base import GROUND_METHODS, ReadOptions
from edge_runtime.schema import first_problem
from edge_runtime.sources.settings import MqttSource, Record, Source, Stream
from edge_runtime.targets import Backend

_MAX_BYTES = 1 << 20
_FOR_STREAMS = ("plots", "lidar", "camera", "samples", "record", "harvester")
OneOrMore = Annotated[
    tuple[LocalPath, ...], BeforeValidator(lambda x: x if isinstance(x, list | tuple) else [x])
]


class Config(ReadOptions):
    device: str = Field(min_length=1, max_length=100)
    bundle: OneOrMore = Field(default=(), max_length=8)
    calibration: OneOrMore = ()
    state_dir: LocalPath
    mqtt: Mqtt
    sources: tuple[Source, ...] = Field(min_length=1, max_length=16)
    max_points: int = Field(default=4_000_000, ge=1, le=MAX_POINTS)  # about 90 bytes each
    backend: Backend = "auto"
    cache_dir: LocalPath | None = None
    plots: PlotSettings | None = None
    pose: PoseSettings = PoseSettings()
    lidar: Lidar | None = None
    camera: Camera | None = None
    samples: LocalPath | None = None  # where to save each plot's sample
    record: Record | None = None
    harvester: Harvester | None = None

    @property
    def streams(self) -> list[Stream]:
        return [source for source in self.sources if isinstance(source, Stream)]

    @property
    def read_options(self) -> ReadOptions:
        """For the models. A flight finds heights by the alleys before a model sees the points."""
        fields = {name: getattr(self, name) for name in ReadOptions.model_fields}
        if self.ground == ALLEYS or not (self.ground or self.takes_samples):
            fields["ground"] = None if self.takes_samples else "none"
        return ReadOptions(**fields)

    @property
    def takes_samples(self) -> bool:
        return any(isinstance(source, MqttSource) for source in self.sources)

    @field_validator("ground", mode="before")
    @classmethod
    def _terrain_beside_config(cls, ground: Any, info: ValidationInfo) -> Any:
        is_path = isinstance(ground, str) and ground not in (*GROUND_METHODS, ALLEYS)
        return str(beside_config(Path(ground), info)) if is_path else ground

    @field_validator("ground")
    @classmethod
    def _method_or_file(cls, ground: str | None) -> str | None:
        if ground in (None, ALLEYS, *GROUND_METHODS) or Path(ground or "").is_file():
            return ground
        raise ValueError(f"'{ground}' is not class, none, estimate, alleys or a terrain model file")

    @model_validator(mode="after")
    def _has_a_job(self) -> Self:
        needs_no_model = self.samples or (self.harvester and self.harvester.map)
        if not self.bundle and (self.takes_samples or not needs_no_model):
            raise ValueError("bundle: give the model's file")
        if not self.streams:
            unused = [key for key in _FOR_STREAMS if getattr(self, key, None)]
            if unused or self.ground == ALLEYS:
                key = unused[0] if unused else "ground: alleys"
                raise ValueError(f"`{key}` needs a sensor stream among the sources")
        return self


def _plain(node: yaml.Node, where: tuple[Any, ...], lines: dict[tuple[Any, ...], int]) -> Any:
    """YAML as text, lists and dicts. Types are left to the schema, so that `007` stays `007`."""
    if len(lines) > 10_000 or len(where) > 20:
        raise yaml.MarkedYAMLError(problem="too many entries", problem_mark=node.start_mark)
    lines.setdefault(where, node.start_mark.line + 1)
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*where, n), lines) for n, item in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return None if node.tag.endswith(":null") else node.value
    fields = {}
    for key, value in node.value:
        name = str(key.value)
        if name in fields:
            raise yaml.MarkedYAMLError(
                problem=f"'{name}' is given twice", problem_mark=key.start_mark
            )
        lines[(*where, name)] = key.start_mark.line + 1
        fields[name] = _plain(value, (*where, name), lines)
    return fields


def load_config(path: Path | str, backend: Backend | None = None) -> Config:
    """`backend` overrides the file's."""
    path = Path(path)
    lines: dict[tuple[Any, ...], int] = {}
    try:
        root = yaml.compose(read_text(path, _MAX_BYTES), yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path} must hold keys and values, such as `device: drone-1`.")
        fields = _plain(root, (), lines) | ({"backend": backend} if backend else {})
        return Config.model_validate(fields, context=path.parent)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    except ValidationError as error:
        where, problem = first_problem(error)
        found: tuple[str | int, ...] = ()
        for part in where:  # Some parts, such as a source's type, are not in the file.
            found = (*found, part) if (*found, part) in lines else found
        raise InputError(f"{path}, line {lines[found]}: {problem}") from error
