"""The mark that stands in for an owner reference, on data and on a child in another namespace or cluster.

It names the owner, so that a restored one knows its children. It also names the child itself, so that a copy
under another name is nobody's. Its text is a stored format.
"""

import functools
import re
from typing import NamedTuple

import orjson

from kopfstand.model.json import Json
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.names import PLACEMENT_ANNOTATION, digest

_OWNER = re.compile("[-a-z0-9.]+/[-a-z0-9]*/[^/%]+")


class Placement(NamedTuple):
    """Whose a child is."""

    # As `owner_name` gives it.
    owner: str
    # The child's own namespace and name.
    child: str
    # Of a child in another cluster: the identity of its owner's cluster, and a digest of the address through
    # which it was last stated.
    hub: str = ""
    via: str = ""
    # Whether it was stated with `orphan=True`, and whether it is data that was stated with `orphan=False`.
    orphan: bool = False
    goes: bool = False
    # Whether it is in its owner's namespace. The text then names no namespace, so that it is still right
    # after a restore into another one.
    beside: bool = False

    @property
    def text(self) -> str:
        """The value of the annotation."""
        members = (self._in("") if self.beside else self)._asdict()
        return orjson.dumps({name: value for name, value in members.items() if value}).decode()

    def _in(self, namespace: str) -> "Placement":
        resource, _, name = self.owner.split("/")
        return self._replace(
            owner=f"{resource}/{namespace}/{name}", child=f"{namespace}/{self.child.partition('/')[2]}"
        )


def owner_name(kind: Kind, key: Key) -> str:
    """What stands for an owner, and for each later object of its name."""
    return "/".join((kind.resource, *key))


def label_for(owner: str) -> str:
    """The value of the label by which the server lists one owner's placed children."""
    return digest(owner.encode(), 32)


def placement_of(metadata: Json) -> Placement | None:
    """An object's placement. A copy of a child has none."""
    text = (metadata.get("annotations") or {}).get(PLACEMENT_ANNOTATION)
    placement = _parsed(text) if text else None
    if placement and placement.beside:
        placement = placement._in(metadata.get("namespace", ""))
    is_own = placement and placement.child == f"{metadata.get('namespace', '')}/{metadata['name']}"
    return placement if is_own else None


def is_copy(metadata: Json) -> bool:
    """Whether an object has the placement of another."""
    return bool((metadata.get("annotations") or {}).get(PLACEMENT_ANNOTATION)) and not placement_of(metadata)


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> Placement | None:
    try:
        members = orjson.loads(text)
        placement = Placement(**{name: members[name] for name in Placement._fields if name in members})
    except (orjson.JSONDecodeError, TypeError):
        return None
    is_valid = all(isinstance(value, str) for value in placement[:4]) and _OWNER.fullmatch(placement.owner)
    return placement if is_valid else None
