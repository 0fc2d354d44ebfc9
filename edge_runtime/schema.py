"""Strict models, and their errors in the user's terms."""

import difflib
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known word, or lists them all."""
    choices = list(known)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(choices)}."


class UnknownKeyError(ValueError):
    def __init__(self, key: str, known: Iterable[str]) -> None:
        super().__init__(f"unknown key. {nearest(key, known)}")
        self.key = key


class Strict(BaseModel):
    """Frozen, with unknown keys and non-finite numbers as errors."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise UnknownKeyError(str(key), cls.model_fields)
        return data


def first_problem(error: ValidationError) -> tuple[tuple[str | int, ...], str]:
    """Where validation first failed, and a message that begins with that key."""
    problem = error.errors()[0]
    where, cause = problem["loc"], problem.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKeyError):
        where = (*where, cause.key)
    text, context = str(cause or problem["msg"]), problem.get("ctx", {})
    if problem["type"] == "union_tag_invalid":
        where = (*where, context["discriminator"].strip("'"))
        known = context["expected_tags"].replace("'", "").split(", ")
        text = f"'{context['tag']}' is unknown. {nearest(context['tag'], known)}"
    elif problem["input"] is None and not cause:
        text = "it needs a value"
    return where, f"{'.'.join(map(str, where))}: {text}" if where else text
