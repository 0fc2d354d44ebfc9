"""Recipes: what to preprocess, and which network and head to fit."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)
from typing_extensions import Self

from edge_runtime.bundle import AnyPreprocess
from edge_runtime.errors import InputError
from edge_runtime.schema import Strict, first_problem, nearest
from edge_train.data.masks import GRASSCLOVER, Classes

_FOLDER = Path(__file__).parent / "recipes"
HeadName = Literal["linear", "ridge", "monotone", "svr", "forest"]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


class Contrast(Strict):
    """A contrastive loss. Label distances are in standard deviations."""

    name: Literal["pscdr", "scdr", "conr", "rnc", "none"] = "none"
    weight: NonNegativeFloat = 0.1
    omega: PositiveFloat = 0.25  # Labels or predictions closer than this are alike.
    theta: PositiveFloat = 50
    tau: PositiveFloat = 0.5
    mu: PositiveFloat = 0.05
    lam: NonNegativeFloat = 0.003


class NetworkRecipe(Strict):
    name: str
    options: dict[str, Any] = {}  # checked by the network that `name` selects
    # Trained to give the values; trained on class masks for a head; or frozen, for a head.
    task: Literal["values", "masks", "features"] = "values"
    classes: Classes = {}  # the mask values of each class; empty: one class for each value
    statistics: bool = False  # also give the preprocessed `features` to the regression layers
    hidden: tuple[PositiveInt, ...] = Field(default=(64, 64), min_length=1)
    dropout: float = Field(default=0, ge=0, lt=1)
    loss: Literal["focal-l1", "mse"] = "focal-l1"
    contrast: Contrast = Contrast()
    two_views: bool = False  # of each sample in a batch, as a contrastive loss always has
    epochs: PositiveInt = 1
    batch_size: int = Field(default=8, ge=2)
    learning_rate: PositiveFloat = 0.001

    _lists = field_validator("hidden", mode="before")(_as_list)

    @field_validator("classes", mode="before")
    @classmethod
    def _preset_or_names(cls, classes: Any) -> Any:
        if isinstance(classes, list):  # names for the values 0, 1, 2 and so on
            return {name: [value] for value, name in enumerate(classes)}
        return GRASSCLOVER if classes == "grassclover" else classes


class Recipe(Strict):
    name: str
    preprocess: AnyPreprocess
    network: NetworkRecipe | None = None
    head: tuple[HeadName, ...] = ()  # averaged; after a network, they take its embedding
    select: PositiveInt | None = None  # give a head only the features that correlate best
    composition: bool | tuple[str, ...] = False  # labels that are parts of a whole; true finds them

    _lists = field_validator("head", mode="before")(_as_list)

    @model_validator(mode="after")
    def _has_a_stage(self) -> Self:
        if not (self.head or (self.network and self.network.task == "values")):
            raise ValueError("this recipe needs a head")
        is_pscdr = self.network and self.network.contrast.name == "pscdr"
        if is_pscdr and self.preprocess.kind != "cloud":
            raise ValueError("pscdr compares point clouds. For images, use scdr")
        return self

    @property
    def learns_labels(self) -> bool:
        """Whether it has a network that is trained on the labels, and so has a loss to choose."""
        return self.network is not None and self.network.task == "values"

    @property
    def head_input(self) -> str:
        return "embedding" if self.network else "features"


def recipe_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def _keys(fields: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in fields.items():
        if isinstance(value, dict) and key != "classes":
            yield from _keys(value, f"{prefix}{key}.")
        else:
            yield prefix + key


def _matches(fields: dict[str, Any], key: str) -> list[str]:
    known = [name for name in _keys(fields) if name != "name"]
    return [name for name in known if f".{name}".endswith(f".{key.strip()}")]


def _override(fields: dict[str, Any], setting: str) -> None:
    """Apply KEY=VALUE. The last parts of a key are enough, if only one key ends so."""
    key, equals, text = setting.partition("=")
    matches = _matches(fields, key)
    if not equals or len(matches) != 1:
        hint = nearest(key, matches or [name.split(".")[-1] for name in _keys(fields)][1:])
        raise InputError(f"--set {setting} is not KEY=VALUE with a key of {fields['name']}. {hint}")
    *parents, leaf = matches[0].split(".")
    for parent in parents:
        fields = fields[parent]
    try:
        fields[leaf] = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"--set {setting}: the value is not valid YAML.") from error


def recipe_file(name: str) -> dict[str, Any]:
    """A recipe's fields; under `search`, what `tune` varies; under `ablate`, its switches."""
    if name not in recipe_names():
        raise InputError(f"There is no recipe '{name}'. {nearest(name, recipe_names())}")
    return dict(yaml.safe_load((_FOLDER / f"{name}.yaml").read_text()))


def _settable(name: str) -> dict[str, Any]:
    """What training takes from the data or from other options cannot be set."""
    written = {k: v for k, v in recipe_file(name).items() if k not in ("search", "ablate")}
    recipe = Recipe(name=name, **written)
    return recipe.model_dump() | {"preprocess": recipe.preprocess.model_dump(exclude_unset=True)}


def has_key(name: str, key: str) -> bool:
    return bool(_matches(_settable(name), key))


def load_recipe(name: str, settings: Sequence[str] = (), like: Recipe | None = None) -> Recipe:
    """With `like`, its settings replace the defaults, but not what it took from its data."""
    fields = _settable(name)
    if like:
        preprocess = like.preprocess.model_dump(include=set(fields["preprocess"]))
        fields |= like.model_dump(include={"network", "head", "select"}) | {
            "preprocess": preprocess
        }
    for setting in settings:
        _override(fields, setting)
    try:
        return Recipe.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"--set {first_problem(error)[1]}") from error
