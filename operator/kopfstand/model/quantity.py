"""Quantities, like "500m" and "4Gi"."""

import re
from decimal import Decimal

_UNITS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(rf"([-+]?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]{{1,2}})?)({'|'.join(_UNITS)})")


def quantity_of(value: object) -> Decimal | None:
    """The number that a value stands for, or None if it is no quantity."""
    if not (parts := _QUANTITY.fullmatch(str(value))):
        return None
    return Decimal(parts[1]) * _UNITS[parts[2]]
