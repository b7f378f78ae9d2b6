"""Reading JSON of a shape that we do not control: a field of the wrong type is an absent one."""

import math
from typing import Any


def text(value: object) -> str:
    return value if isinstance(value, str) else ""


def texts(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def mappings(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**63 else None


def amount(value: object) -> float | None:
    return value if type(value) is float and 0 <= value < math.inf else count(value)
