"""The fields that we add to a status by ourselves, and that a kind's schema turns out to lack.

An apply with a field that the schema lacks is refused. Reading a CRD takes a cluster-wide right, but every
account may read the server's OpenAPI document, so that is asked first. It can lag behind a new CRD, so gaps
are also learnt from refusals.
"""

import asyncio
import functools
import logging
import re
import time
from typing import Any

from kopfstand.client.api import Api
from kopfstand.client.errors import Invalid
from kopfstand.client.openapi import read_schema
from kopfstand.model.json import Json, as_object
from kopfstand.model.kinds import Kind
from kopfstand.model.shape import EACH, FieldPath
from kopfstand.model.status import UNOBSERVED
from kopfstand.status.intent import Intent

log = logging.getLogger("kopfstand.status")

_MEMBERS = ("observedGeneration", "lastTransitionTime", "message", "reason")
_UNDECLARED = re.compile(r"\.status((?:\.[^.\[\s:]+|\[[^\]]*\])+): field not declared")
_STEP = re.compile(r"\.([^.\[]+)|\[[^\]]*\]")
# A CRD can gain the fields while we run, so what is known is forgotten after this long.
_MEMORY = 600.0


class Gaps:
    """What is known of one kind's schema."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._missing: set[FieldPath] = set()
        # Those that some object was seen to have. Should the CRD lose one, a refusal shows that.
        self._present: set[FieldPath] = set()
        self._expires = 0.0
        self._lock = asyncio.Lock()

    def __bool__(self) -> bool:
        return bool(self._missing)

    async def look_up(self, api: Api, status: Json, intent: Intent, stored: Json) -> None:
        """Read the schema, unless it was read lately, or each field that we add was seen `stored`."""
        if time.monotonic() < self._expires or stored.get("observedGeneration") == UNOBSERVED:
            return
        if not (unseen := _added(intent) - self._present):
            return
        self._present.update(path for path in unseen if _has(stored, path))
        if not any(_has(status, path) for path in unseen - self._present):
            return
        async with self._lock:
            if time.monotonic() >= self._expires:
                schema = await read_schema(api, self._kind)
                self._missing, self._expires = set(), time.monotonic() + _MEMORY
                if schema and not schema.lacks(("status",)):
                    self._note({path for path in _added(intent) if schema.lacks(("status", *path))})

    def learn(self, error: Invalid, intent: Intent) -> bool:
        """Whether `error` is about a field that we add ourselves, and can therefore leave out."""
        refused = {
            tuple(name or EACH for name in _STEP.findall(path)) for path in _UNDECLARED.findall(str(error))
        }
        if found := refused & _added(intent):
            self._note(found)
            self._expires = time.monotonic() + _MEMORY
        return bool(found)

    def trim(self, status: Json, intent: Intent) -> Json:
        """`status` without the fields that we add and that the kind is known to lack."""
        if self._missing and time.monotonic() < self._expires:
            for path in self._missing.intersection(_added(intent)):
                status = _without(status, path)
        return status

    def _note(self, found: set[FieldPath]) -> None:
        for path in sorted(found - self._missing):
            if len(path) == 1 or path[:1] not in found:
                name = ".".join(step for step in path if step != EACH)
                log.warning(
                    "%s has no status.%s in its schema, so that is left out.", self._kind.resource, name
                )
        self._missing |= found
        self._present -= found


def _added(intent: Intent) -> frozenset[FieldPath]:
    return _paths_added(intent.from_pass, intent.gives_verdict, intent.shape.conditions)


@functools.cache
def _paths_added(from_pass: bool, gives_verdict: bool, nested: frozenset[FieldPath]) -> frozenset[FieldPath]:
    members = [(*condition, member) for condition in (("conditions", EACH), *nested) for member in _MEMBERS]
    return frozenset([("conditions",)] * from_pass + [("observedGeneration",)] * gives_verdict + members)


def _has(value: Any, path: FieldPath) -> bool:
    if not path:
        return True
    if path[0] == EACH:
        items = value if isinstance(value, list) else as_object(value).values()
        return any(_has(item, path[1:]) for item in items)
    return isinstance(value, dict) and path[0] in value and _has(value[path[0]], path[1:])


def _without(value: Any, path: FieldPath) -> Any:
    step, rest = path[0], path[1:]
    if isinstance(value, list) and step == EACH:
        return [_without(item, rest) for item in value]
    if not isinstance(value, dict):
        return value
    if not rest:
        return {name: item for name, item in value.items() if name != step}
    return {name: _without(item, rest) if step in (name, EACH) else item for name, item in value.items()}
