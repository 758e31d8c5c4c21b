"""The copy of the record: a ConfigMap, which backups keep and which outlasts the owner. Pure.

It has no owner reference, and is found by its name. That does not depend on the namespace while the copy lies
beside its owner, so a restore into another namespace finds it too.
"""

import re
from typing import NamedTuple

import orjson

from kopfstand.model.json import Json, serialised
from kopfstand.model.kinds import CONFIG_MAP, Key, Kind, key_of
from kopfstand.model.names import RECORD_LABEL, digest
from kopfstand.model.placement import owner_name
from kopfstand.status.record import Record, UnreadableRecord, parsed_record


class Copy(NamedTuple):
    """One stored copy. Anyone who can write ConfigMaps there may have made it up."""

    key: Key
    # As `owner_name` gives it.
    owner: str
    text: str
    # Whether the owner has ended in this cluster, so that no original can still be using what is listed.
    is_left: bool

    @classmethod
    def of(cls, config_map: Json) -> "Copy":
        """The copy in a ConfigMap. A restore gives that another uid, so it does not count as left."""
        data, uid = config_map.get("data") or {}, config_map["metadata"].get("uid")
        return cls(key_of(config_map), data.get("owner", ""), data.get("record", ""), data.get("left") == uid)

    def record(self) -> Record:
        """Raises `UnreadableRecord`."""
        subject = f"the copy of the record in {CONFIG_MAP.describe(self.key)}"
        try:
            return parsed_record(orjson.loads(self.text), subject)
        except orjson.JSONDecodeError:
            raise UnreadableRecord(f"{subject} is no JSON: restore it from a backup") from None


def copy_key(slug: str, kind: Kind, owner: Key, namespace: str) -> Key:
    """Where an operator keeps the copy for an owner in a namespace, which need not be the owner's."""
    whose = owner_name(kind, owner._replace(namespace="") if namespace == owner.namespace else owner)
    readable = re.sub("[^a-z0-9]+", "-", f"{kind.name[:24]}-{owner.name[:48]}".lower()).strip("-")
    return Key(namespace, f"{readable}-record-{digest(f'{slug}/{whose}'.encode(), 16)}")


def text_for_copy(record: Record) -> str:
    """A record as a copy holds it."""
    return serialised(record.wire(), sort_keys=True).decode()


def config_map_for(slug: str, key: Key, owner: str, record: Record, left: str = "") -> Json:
    """The body of the apply that writes a copy.

    `left` is the ConfigMap's own uid, once the owner has ended.
    """
    stub = CONFIG_MAP.stub(key)
    stub["metadata"]["labels"] = {RECORD_LABEL: slug}
    return stub | {"data": {"owner": owner, "record": text_for_copy(record), "left": left}}
