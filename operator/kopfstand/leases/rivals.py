"""Finding another process of the same operator, which holds a Lease of another name for the same objects."""

import datetime

import orjson

from kopfstand.client.errors import ApiError
from kopfstand.client.scope import Scope
from kopfstand.declarations.namespaces import Namespaces
from kopfstand.leases.record import Replica
from kopfstand.model.json import Json
from kopfstand.model.kinds import LEASE, Key, key_of
from kopfstand.model.names import SERVES_ANNOTATION, SHARD_ANNOTATION


class Rivals:
    """What an install writes on its main Lease, so that others can tell what it serves."""

    def __init__(self, replica: Replica, key: Key, operator: str, namespaces: Namespaces) -> None:
        self._replica, self._key, self._operator = replica, key, operator
        named = [] if namespaces.is_dynamic else [*namespaces.patterns]
        chosen = [*namespaces.patterns, namespaces.selector.text] if namespaces.is_dynamic else []
        self._serves = {"named": named, "chosen": chosen, "labels": replica.settings.label_selector}
        self.annotation = {SERVES_ANNOTATION: orjson.dumps({"operator": operator, **self._serves}).decode()}

    async def find(self) -> str | None:
        """Who holds such a Lease, as a phrase for the log.

        An install with a Lease of its own choosing, as the chart's is, has no right to look.
        """
        if self._replica.settings.lease_name:
            return None
        api = self._replica.api
        # Without the right to list the whole cluster's Leases, those beside our own must do.
        for namespace in ("", self._key.namespace):
            try:
                leases = [lease async for lease in api.items(Scope(LEASE, namespace))]
            except ApiError:
                continue
            for lease in leases:
                if key_of(lease) != self._key and self._is_rival(lease, api.now()):
                    return f"{lease['spec']['holderIdentity']!r} holds the Lease {'/'.join(key_of(lease))}"
            break
        return None

    def _is_rival(self, lease: Json, now: datetime.datetime) -> bool:
        spec, ours = lease.get("spec", {}), self._serves
        try:
            theirs = orjson.loads(lease["metadata"]["annotations"][SERVES_ANNOTATION])
            age = now - datetime.datetime.fromisoformat(spec["renewTime"])
            if SHARD_ANNOTATION in lease["metadata"]["annotations"]:
                return False  # Its main Lease speaks for it.
            is_live = spec["holderIdentity"] and age.total_seconds() < spec["leaseDurationSeconds"]
            return bool(is_live) and theirs["operator"] == self._operator and overlap(ours, theirs)
        except (KeyError, TypeError, ValueError):
            return False


def overlap(ours: Json, theirs: Json) -> bool:
    """Whether two installs surely serve some of the same objects. Different selectors may divide them."""
    if ours["labels"] and theirs["labels"] and ours["labels"] != theirs["labels"]:
        return False
    serves_all = any(not (each["named"] or each["chosen"]) for each in (ours, theirs))
    is_chosen_alike = bool(ours["chosen"]) and ours["chosen"] == theirs["chosen"]
    return serves_all or is_chosen_alike or bool({*ours["named"]} & {*theirs["named"]})
