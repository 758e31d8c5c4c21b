"""The record, `status.kopfstand`: what a pass writes down because it could not find it again. Pure.

It holds the state of workflows, the owner's data, the resources outside Kubernetes and the children in other
clusters. It is a stored format, and it has a version. A release must never act on a record that it does not
understand in full, since writing it back would lose the rest. So an unknown member is an error, as a newer
version is.

An author's values are kept as JSON text, which the server neither prunes nor normalises.
"""

import datetime
from collections.abc import Hashable, Iterable
from typing import Any, Literal, Self

import orjson
from pydantic import AwareDatetime, ConfigDict, ValidationError

from kopfstand.model.base import Model
from kopfstand.model.errors import problems_in
from kopfstand.model.json import Json, as_object
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.names import RECORD_FIELD
from kopfstand.model.snapshot import Snapshot

VERSION = 2
# For how long something is listed that a call without an answer may have made.
_STRAYS_LAST = datetime.timedelta(days=1)
# In bytes: the whole record, and one input, result or set of fields in it.
MAX_RECORD, MAX_VALUE = 256 << 10, 32 << 10

SCHEMA = {
    "type": "object",
    "description": "What the operator must remember about this object. Do not edit it.",
    "x-kubernetes-map-type": "atomic",
    "x-kubernetes-preserve-unknown-fields": True,
}

_MEMBER = f'"{RECORD_FIELD}":'.encode()


class UnreadableRecord(ValueError):
    """The stored record is from a newer release, or is damaged."""


class _Part(Model):
    model_config = ConfigDict(extra="forbid", frozen=True)

    def but(self, **changes: Any) -> Self:
        """A copy with some members changed."""
        return self.model_copy(update=changes)


class StepEntry(_Part):
    """One step of a run. It is done if it has `ended`, and it has failed if it also has a `failure`."""

    name: str
    action: Literal["job", "apply", "call", "wait"]
    started: datetime.datetime
    ended: datetime.datetime | None = None
    result: str | None = None
    failure: str | None = None
    # The Job's name, its namespace if that is not the owner's, and its uid once it is known to exist.
    job: str | None = None
    job_namespace: str | None = None
    job_uid: str | None = None
    # Whether a person has said that the function no longer has it, under this name or another.
    dropped: bool = False


class RunEntry(_Part):
    """The present or the last run of a workflow."""

    number: int
    input: str
    started: datetime.datetime
    ended: datetime.datetime | None = None
    steps: tuple[StepEntry, ...] = ()
    failure: str | None = None
    # A digest of the retry annotation, as it was when the run last started, ended a step, or ended.
    retry: str | None = None
    # Whether the input has since gone back to the one that was reached, so that the failure no longer counts.
    dismissed: bool = False
    # Whether the owner has been warned that its handler no longer calls this unfinished run.
    left: bool = False
    # Whether a cleanup handler has started it.
    in_cleanup: bool = False
    # The named reconciler that has last called it.
    by: str = ""

    def is_asked_anew(self, retry: str | None) -> bool:
        """Whether the annotation has a new value. Taking it away, as a tool that tidies up may, is none."""
        return retry not in (None, self.retry)


class WorkflowEntry(_Part):
    """How far one workflow has taken the object."""

    name: str
    reached: str | None = None
    # False from the end of a run until a pass has gone on to its own end with what the run reached.
    settled: bool = True
    # Whether its first run was part of letting the object go. It is due again if the object comes back.
    of_cleanup: bool = False
    # What the retry annotation was when its next run began to wait for another workflow's.
    queued: str | None = None
    run: RunEntry | None = None


class CallFailure(_Part):
    """Why the last call that should have changed an outside resource failed, as the status showed it."""

    reason: str
    message: str


class ExternalEntry(_Part):
    """One resource outside Kubernetes that may exist. `decide/external.py` explains its life."""

    type: str
    name: str = ""
    # The fields that were last put into effect, or with which it is being created. They have no secret.
    fields: str
    # What makes its token unique. A resource from version 1 of the record has none.
    salt: str = ""
    # Whether it holds data, and whether it was stated with `keep=True`, `orphan=True` or `orphan=False`.
    data: bool = False
    keep: bool = False
    orphan: bool = False
    goes: bool = False
    # The named reconciler that states it.
    by: str = ""
    # The time from which `settles_in` counts, or at which its deletion was accepted.
    attempted: datetime.datetime | None = None
    # The call that has begun, and of which no end was recorded.
    calling: Literal["create", "update"] | None = None
    # "asked" before `create` is called, "returned" once it has, and None once `find` has seen the resource.
    making: Literal["asked", "returned"] | None = None
    # When an attempt to create it was last left without an answer.
    unanswered: datetime.datetime | None = None
    # Whether another attempt has followed one that had no answer.
    repeated: bool = False
    # "asked" before `delete` is called, and "accepted" once it has returned.
    deletion: Literal["asked", "accepted"] | None = None
    # It is not 0 if another resource has taken its place. It tells such entries apart.
    superseded: int = 0
    # A digest of what was found, and that itself if the class uses `ctx.last`.
    found: str | None = None
    last: str | None = None
    # What shows a change of its secret fields, and allows no guess at them.
    secrets: str | None = None
    # Whether it comes from a backup whose original may be alive, and whether only a copy of the record
    # vouches for it.
    restored: bool = False
    copied: bool = False
    held: bool = False
    # What the retry annotation was when it was first found to be lost or late.
    lost: str | None = None
    failure: CallFailure | None = None

    @property
    def identity(self) -> tuple[str, str, int]:
        """What tells it from the owner's others."""
        return self.type, self.name, self.superseded

    @property
    def uid(self) -> str:
        """The same as text, by which the gate knows it."""
        return "/".join(map(str, self.identity))

    def __str__(self) -> str:
        described = f"{self.type} {self.name}".strip()
        return f"the earlier {described} {self.fields:.120}" if self.superseded else described


class Stray(_Part):
    """An outside resource that `find` has never shown, and that may exist all the same. It is only listed."""

    what: str
    token: str
    # When it was asked for without an answer. If `create` has returned, this is None and it stays listed.
    unanswered: AwareDatetime | None = None


class DataEntry(_Part):
    """One child that has held data, so that its absence is a loss."""

    resource: str
    name: str
    # These are empty for the owner's own.
    namespace: str = ""
    cluster: str = ""
    # Whether its data are generated values, and the keys of those under `initial=`.
    generated: bool = False
    keys: tuple[str, ...] = ()
    goes: bool = False
    held: bool = False
    by: str = ""
    # What the retry annotation was when its loss was first seen.
    lost: str | None = None

    @property
    def identity(self) -> tuple[str, str, str, str]:
        """What tells it from the owner's others."""
        return self.cluster, self.resource, self.namespace, self.name

    def key_beside(self, owner: Key, kind: Kind) -> Key:
        """Where it is, for an owner with this key."""
        return Key((self.namespace or owner.namespace) if kind.namespaced else "", self.name)

    def __str__(self) -> str:
        place = f" in {self.namespace}" if self.namespace else ""
        return f"{self.resource}/{self.name}{place}"


class ClaimsEntry(_Part):
    """The claims that one template of a stated StatefulSet makes. The flags are as for an `ExternalEntry`."""

    prefix: str
    namespace: str = ""
    orphan: bool = False
    goes: bool = False
    copied: bool = False

    @property
    def identity(self) -> tuple[str, str]:
        """What tells it from the owner's others."""
        return self.namespace, self.prefix


class RemoteChild(_Part):
    """One child that may exist in another cluster."""

    kind: Kind
    key: Key

    def __str__(self) -> str:
        return self.kind.describe(self.key)


class ClusterEntry(_Part):
    """Another cluster that may have children."""

    # Where its kubeconfig is. Without a key, one of the usual ones is taken.
    secret: Key
    key: str | None = None
    # A digest of the server's address, which shows when the kubeconfig has come to name another.
    server: str
    children: tuple[RemoteChild, ...] = ()

    @property
    def identity(self) -> tuple[Key, str | None, str]:
        """What tells it from the owner's others."""
        return self.secret, self.key, self.server


class Record(_Part):
    """All that is recorded about one object."""

    version: int
    # The object's namespace and name. A copy under another name does not own what the record lists.
    owner: str
    # If this is not the object's own, the record comes from a backup. Version 1 had none.
    uid: str | None = None
    workflows: tuple[WorkflowEntry, ...] = ()
    externals: tuple[ExternalEntry, ...] = ()
    clusters: tuple[ClusterEntry, ...] = ()
    data: tuple[DataEntry, ...] = ()
    claims: tuple[ClaimsEntry, ...] = ()
    strays: tuple[Stray, ...] = ()
    # While some data has `orphan=False`: a digest of the object as the last complete pass saw it.
    judged: str | None = None
    # Whether the object has the annotation that says that its original is gone.
    vouched: bool = False
    # Whether the object was deleted with `--cascade=orphan`, of which it shows no sign for long.
    orphaned: bool = False
    # The object's uid and the operator's name, once the cleanup has finished and the children are going.
    cleaned_up: str | None = None

    @property
    def has_children(self) -> bool:
        """Whether it lists anything that must be deleted before the object goes."""
        return bool(self.externals or self.clusters)

    @property
    def lists_anything_outside(self) -> bool:
        """Whether it lists anything that would outlast the object's namespace."""
        return (
            self.has_children
            or bool(self.strays)
            or any(each.namespace or each.cluster for each in self.data)
        )

    @property
    def lists_anything(self) -> bool:
        """Whether it lists anything that could outlast the object."""
        return self.has_children or bool(self.data or self.claims or self.strays)

    @property
    def is_worth_keeping(self) -> bool:
        """Whether a restored object would lack anything without it."""
        return self.lists_anything or bool(self.workflows)

    def without_data(self, entry: DataEntry) -> Self:
        """The record without the entry of this identity."""
        return self.but(data=tuple(each for each in self.data if each.identity != entry.identity))

    def without_old_strays(self, now: datetime.datetime) -> Self:
        """The record without the strays that would have shown by now."""
        # A time in a copy may be so late that adding to it would overflow.
        recent = (each for each in self.strays if not each.unanswered or now - each.unanswered < _STRAYS_LAST)
        return self.but(strays=tuple(recent))

    def workflow(self, name: str) -> WorkflowEntry:
        """The entry of a workflow, which is a blank one if it has never run."""
        return next((each for each in self.workflows if each.name == name), None) or WorkflowEntry(name=name)

    def with_workflow(self, entry: WorkflowEntry) -> Self:
        """The record with this entry in place of the one of its name, or after the others."""
        return self.but(workflows=tuple({each.name: each for each in (*self.workflows, entry)}.values()))

    def before_cleanup(self) -> Self:
        """The record of an object that was let go and is selected again, so that its cleanup is due again."""
        workflows = tuple(
            each.but(reached=None, settled=True, of_cleanup=False) if each.of_cleanup else each
            for each in self.workflows
        )
        return self.but(cleaned_up=None, workflows=workflows)

    def with_externals(self, *entries: ExternalEntry) -> Self:
        """The record with each entry in place of the one of its identity, or after the others."""
        return self.but(
            externals=tuple({each.identity: each for each in (*self.externals, *entries)}.values())
        )

    def without_external(self, entry: ExternalEntry) -> Self:
        """The record without the entry of this identity."""
        return self.but(externals=tuple(each for each in self.externals if each.identity != entry.identity))

    def children_in(self, cluster: ClusterEntry) -> tuple[RemoteChild, ...]:
        """The children that are recorded under the identity of this entry."""
        return next((each.children for each in self.clusters if each.identity == cluster.identity), ())

    def with_children(self, cluster: ClusterEntry, children: Iterable[RemoteChild]) -> Self:
        """The record with these children in a cluster. One without children has no entry."""
        entry = cluster.but(children=tuple(dict.fromkeys(children)))
        entries = {each.identity: each for each in (*self.clusters, entry)}.values()
        return self.but(clusters=tuple(each for each in entries if each.children))

    def wire(self) -> Json:
        """The record as it is stored."""
        # Where the schema merges the members one by one, a list that is left out could keep another's value.
        lists: Json = {"workflows": [], "externals": [], "clusters": []}
        return lists | self.model_dump(mode="json", exclude_defaults=True)


def likenesses(entry: ExternalEntry) -> list[Hashable]:
    """What two entries of one resource have in common: all that is known, and what was found alone."""
    return _likenesses(entry.type, entry.fields, entry.found)


def recorded_likenesses(owner: Snapshot) -> set[Hashable]:
    """Those of each resource that an owner's own record has.

    This is asked of every version of the owner, so it reads the few members it needs without the models. A
    record that this release cannot otherwise read therefore still keeps other owners off its resources.
    """
    entries = as_object(stored_record(owner)).get("externals")
    return {
        likeness
        for each in map(as_object, entries if isinstance(entries, list) else ())
        if not each.get("copied")
        for likeness in _likenesses(
            str(each.get("type")), str(each.get("fields")), str(each.get("found") or "")
        )
    }


def _likenesses(type: str, fields: str, found: str | None) -> list[Hashable]:
    return [(type, fields, found), (type, found)] if found else [(type, fields, None)]


def stored_record(obj: Snapshot) -> Any:
    """An object's record as it is stored, or None if it has none."""
    status = obj.parse().get("status") if _MEMBER in obj.body else None
    return status.get(RECORD_FIELD) if isinstance(status, dict) else None


def blank_record(obj: Snapshot) -> Record:
    """The record of an object of which there is nothing to remember yet."""
    return Record(version=VERSION, owner="/".join(filter(None, obj.key)), uid=obj.uid)


def record_of(obj: Snapshot) -> Record:
    """An object's record, which is a blank one if it has none. Raises `UnreadableRecord`."""
    stored, blank = stored_record(obj), blank_record(obj)
    if stored is None:
        return blank
    record = parsed_record(stored, f"status.{RECORD_FIELD}")
    # Version 1 has no uid, by which a copy of the object under another name would show.
    return record if record.uid or record.owner == blank.owner else record.but(uid="another's")


def parsed_record(stored: Any, subject: str) -> Record:
    """A stored record of any version up to ours. Raises `UnreadableRecord`, which speaks of `subject`."""
    version = stored.get("version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise UnreadableRecord(
            f"{subject} has version {version}, and this release of Kopfstand reads only up to {VERSION}: "
            "run the newer release of the operator that wrote it"
        )
    try:
        return Record.model_validate(_from_version_1(stored) if version == 1 else stored)
    except ValidationError as error:
        problems = "; ".join(f"{path}: {problem}" for path, problem in problems_in(error)[:5])
        raise UnreadableRecord(f"{subject} is damaged ({problems}): restore it from a backup") from None


def _from_version_1(stored: Json) -> Json:
    record = {name: value for name, value in stored.items() if name != "restored"} | {"version": VERSION}
    if isinstance(externals := stored.get("externals"), list):
        record["externals"] = [
            _external_from_version_1(dict(each)) if isinstance(each, dict) else each for each in externals
        ]
    return record


def _external_from_version_1(entry: Json) -> Json:
    has_failed = entry.get("failure") and not entry.get("deletion")
    if entry.pop("unreached", False) or has_failed or entry.get("calling") == "create":
        entry["making"] = "asked"
    if entry.pop("doubtful", False):
        entry["keep"] = True
    # Its class will say whether it holds data, when it is next stated.
    return entry | {"data": True}


def body_without_record(obj: Snapshot) -> bytes:
    """An object's JSON as its handler is given it."""
    if stored_record(obj) is None:
        return obj.body
    parsed = obj.parse()
    del parsed["status"][RECORD_FIELD]
    if not parsed["status"]:
        del parsed["status"]
    return orjson.dumps(parsed)
