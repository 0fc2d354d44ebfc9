"""Units of length for coordinates."""

import re
from typing import Literal

from edge_runtime.errors import InputError

LengthUnit = Literal["m", "cm", "mm", "ft", "us-ft"]
METRES_PER: dict[str, float] = {
    "m": 1.0,
    "cm": 0.01,
    "mm": 0.001,
    "ft": 0.3048,
    "us-ft": 1200 / 3937,
}
_SPELLINGS = {
    "m": "metre metres meter meters",
    "cm": "centimetre centimetres centimeter centimeters",
    "mm": "millimetre millimetres millimeter millimeters",
    "ft": "foot feet internationalfoot internationalfeet",
    "us-ft": "usft ftus footus ussurveyfoot ussurveyfeet",
}


def metres_per(word: str) -> float | None:
    """A unit as a file's header spells it, or None if it is no known length."""
    letters = re.sub(r"[\W_]", "", word.lower())
    found = (unit for unit, words in _SPELLINGS.items() if letters in (unit, *words.split()))
    return METRES_PER.get(next(found, ""))


def parse_size(text: str, option: str) -> tuple[float, float]:
    """A width and a length in metres, from `1.5x6` or `5 x 20 ft`."""
    side, units = r"\s*(\d*[.,]?\d+)\s*", "|".join(METRES_PER)
    pattern = rf"{side}[x\N{{MULTIPLICATION SIGN}}*]{side}({units})?\s*"
    if match := re.fullmatch(pattern, text.lower()):
        unit_m = METRES_PER[match[3] or "m"]
        width, length = (float(match[n].replace(",", ".")) * unit_m for n in (1, 2))
        if width and length:
            return width, length
    raise InputError(f"{option} {text} is not a width and length in metres, as in 0.5x0.5.")
