"""What `ctx.apply` returns under `plan` and `call` for an outside resource that does not exist."""

from typing import Any, Self


class Unknown(str):
    """A placeholder that lets the handler go on. It is text, and so is each of its attributes and items."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Self:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __getitem__(self, key: Any) -> Any:
        return self if isinstance(key, str) else super().__getitem__(key)

    def __call__(self, *arguments: Any, **keywords: Any) -> Self:
        return self


UNKNOWN = Unknown("known-once-created")
