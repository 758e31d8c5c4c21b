"""Whether a value comes back from its JSON as it was. Pure."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from kopfstand.model.hiding import secrets_in

ADVICE = (
    "A validator must leave its own result as it is, a field cannot have exclude= or an alias for reading "
    "only, and a nested model must be of the declared class."
)


def lost_in(stated: Any, back: Any, path: str) -> Iterator[str]:
    """The path of each part that has come back as something else.

    Secrets do not count, and neither does a value that comes back as plain JSON because its type is `Any`.
    """
    if isinstance(stated, BaseModel) and isinstance(back, BaseModel):
        if type(stated) is not type(back):
            yield path
        for name, value in stated:
            yield from lost_in(value, getattr(back, name, None), f"{path}.{name}")
    elif isinstance(stated, list | tuple) and isinstance(back, list | tuple):
        if len(stated) != len(back):
            yield path
        for pair in zip(stated, back, strict=False):
            yield from lost_in(*pair, path)
    elif isinstance(stated, dict) and isinstance(back, dict):
        if len(stated) != len(back):
            yield path
        for key in stated.keys() & back.keys():
            yield from lost_in(stated[key], back[key], path)
    elif next(secrets_in(stated), None) is None:
        is_comparable = type(stated) is type(back) or stated is None or back is None
        if is_comparable and stated != back:
            yield path
