"""`checksum`, by which a pod template follows the data of Secrets and ConfigMaps."""

import functools
import logging
from typing import Any

from kopfstand.model.codec.convert import is_metadata_only, to_dict
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import CONFIG_MAP, SECRET
from kopfstand.model.names import digest
from kopfstand.model.secrets import fold_string_data

log = logging.getLogger("kopfstand")


def checksum(*objects: Any) -> str:
    """Return a short text that changes when the data of these Secrets or ConfigMaps does.

    A change of their labels or annotations leaves it as it is. Put it into an annotation of a pod template,
    and Kubernetes replaces the pods when the data changes.

    Give it what `ctx.get` or `ctx.apply` returned. Each object's uid is hashed with its data, so whoever
    reads only the pod template cannot test guesses against the text. An object that is deleted and made anew
    therefore changes it too. None stands for an object that is absent.

    Raises:
        UsageError: An object is neither a Secret nor a ConfigMap, or only its metadata was read.

    Example:
        annotations = {"checksum": checksum(await ctx.get(V1Secret, "token"))}
    """
    if any(map(is_metadata_only, objects)):
        raise UsageError("an object that was read through Only(metadata=True) has no data for a checksum")
    # Pod templates store this text, so it must be the same in every release, or an upgrade would roll them.
    contents = [None if obj is None else _content_of(to_dict(obj)) for obj in objects]
    return digest(serialised(contents, sort_keys=True), 16)


def _content_of(body: Json) -> list[Any]:
    if (kind := body.get("kind")) not in (SECRET.name, CONFIG_MAP.name):
        raise UsageError(f"checksum takes Secrets and ConfigMaps, not {kind or 'an object without a kind'}")
    uid = (body.get("metadata") or {}).get("uid")
    if kind == SECRET.name:
        fold_string_data(body)
        if not uid:
            _warn_once()
    return [uid, body.get("data") or {}, body.get("binaryData") or {}]


@functools.cache
def _warn_once() -> None:
    log.warning(
        "checksum was given a Secret without a uid, so guesses at its data can be tested against the result: "
        "pass what ctx.apply or ctx.get returned."
    )
