"""`--over`: the listed values that `tune` and `compare` try in turn."""

import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from edge_runtime.errors import InputError
from edge_train.run import Plan

Space = dict[str, list[Any] | dict[str, Any]]  # for each key: choices, or low, high, step and log
MOST_POINTS = 2000


def study_space(over: Sequence[str], plan: Plan) -> Space:
    """KEY=A,B,C tries those values. KEY=subsets tries every part of a preprocessing list."""
    space: Space = {}
    for text in over:
        key, _, values = text.partition("=")
        items = getattr(plan.recipe.preprocess, key, None)
        if values == "subsets" and isinstance(items, tuple) and len(items) <= 10:
            sizes = range(1, len(items) + 1)
            space[key] = [list(part) for n in sizes for part in itertools.combinations(items, n)]
            continue
        try:
            space[key] = yaml.safe_load(f"[{values}]")
        except yaml.YAMLError as error:
            raise InputError(f"--over {text} is not KEY=A,B,C.") from error
        if not space[key]:
            raise InputError(f"--over {text} is not KEY=A,B,C.")
    return space


def choices(values: Iterable[Any]) -> list[str]:
    """Each distinct value, as --set takes it."""
    texts = (json.dumps(value, separators=(",", ":")).replace('"', "") for value in values)
    return list(dict.fromkeys(texts))


def grid(space: Space) -> list[list[str]]:
    """The settings of each combination of the listed values."""
    settings = [[f"{key}={value}" for value in choices(span)] for key, span in space.items()]
    points = list(itertools.islice(itertools.product(*settings), MOST_POINTS + 1))
    if len(points) > MOST_POINTS:
        raise InputError(f"--over gives more than {MOST_POINTS} combinations. List fewer values.")
    return [list(point) for point in points]
