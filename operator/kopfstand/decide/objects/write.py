"""The next write for one child.

Most calls end at the first look, with no request: the cached child is current. A new child, or a plain change
of one, takes one apply. Only when something is amiss is the whole object read and examined: whose it is, what
is in the way, and whether it has to be made anew.
"""

from enum import Enum, auto
from typing import NamedTuple

from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.admitted import outline_of, owns_all
from kopfstand.decide.objects.generated import generated_keys, with_left_out_keys
from kopfstand.decide.objects.intent import Child, ownable, stated_mark
from kopfstand.decide.objects.merge import departures
from kopfstand.decide.objects.ownership import earlier_owner, is_ours, lost_mark, marks_patch
from kopfstand.decide.objects.parent import Parent
from kopfstand.decide.objects.takeover import has_fields_of, has_only_writers
from kopfstand.model.data import ADOPTED, GENERATED, NO_DATA, was_made_by_another
from kopfstand.model.fields import covers
from kopfstand.model.json import Json
from kopfstand.model.kinds import CONFIG_MAP, SECRET
from kopfstand.model.names import DATA_ANNOTATION
from kopfstand.model.snapshot import Snapshot


class Write(Enum):
    """What a child needs."""

    NOTHING = auto()
    # The cache does not show enough, so the whole object is read from the server.
    FETCH = auto()
    CREATE = auto()
    # Its intent has changed, and nothing can be in the way of that.
    APPLY = auto()
    # It falls short of an unchanged intent. A dry run must show whether admission or an edit has done that.
    PROBE = auto()
    # Admission has done it, so no write can help. This is remembered.
    ACCEPT = auto()
    # It needs our marks, and nothing else.
    MARK = auto()
    # It needs an apply, with whatever that takes: a takeover, clearing the way, or making it anew.
    REPAIR = auto()


class Seen(NamedTuple):
    """What is known of the object that has a child's name."""

    snapshot: Snapshot
    live: Json
    # The fields that we have applied.
    owned: Json
    # Whether it comes from the server, with all its `managedFields`, and not from the cache.
    is_whole: bool
    is_ours: bool
    # Whether a predecessor owns fields of it that we would take.
    is_inherited: bool
    # The outline that admission is known to give it, and what a probe has just shown.
    admitted: int | None = None
    is_as_admitted: bool | None = None

    @classmethod
    def by(
        cls, parent: Parent, snapshot: Snapshot, live: Json, is_whole: bool, admitted: int | None
    ) -> "Seen":
        """An object, from the point of view of the owner that states a child of its name."""
        manager, uid = parent.handler.field_manager, parent.owner.uid
        is_inherited = has_fields_of(snapshot, parent.operator.earlier_managers, manager, uid)
        return cls(
            snapshot, live, snapshot.applied_by(manager), is_whole, is_ours(live, uid), is_inherited, admitted
        )


def is_plainly_current(child: Child, cached: Snapshot, parent: Parent) -> bool:
    """Whether a child without options or data surely needs nothing, as most do after a restart."""
    if child.is_placed or child.kind == SECRET or parent.operator.earlier_managers or cached.deleting:
        return False
    if not cached.owner or cached.owner.uid != parent.owner.uid:
        return False
    live, stated = cached.parse(), child.body["metadata"]
    present = live["metadata"].get("annotations", {})
    return (
        present.get(DATA_ANNOTATION) == (NO_DATA if parent.protect_data else None)
        and stated["annotations"].items() <= present.items()
        and stated["labels"].items() <= live["metadata"].get("labels", {}).items()
        and bool(owned := cached.applied_by(parent.handler.field_manager))
        and covers(ownable(child.body), live, owned, child.is_custom)
    )


def as_written(child: Child, seen: Seen | None, parent: Parent) -> Child:
    """A child as it is written onto what is there, with the mark that says whether it holds data."""
    mark = _data_mark(child, seen, parent)
    if parent.protect_data and mark not in (None, NO_DATA):
        child = child.as_data(parent)
    # Cleanup may change a child that the user has chosen to orphan, but must not claim it again.
    if seen and parent.owner.deleting and not seen.snapshot.owner and not child.is_placed:
        child = child.disowned(parent.owner.uid)
    child = child.onto(seen.live if seen else None, mark)
    if seen and child.is_data and child.kind in (SECRET, CONFIG_MAP) and child.options.update != "never":
        body = with_left_out_keys(child.kind, child.body, seen.live, seen.owned)
        child = child._replace(body=body, required=child.required or child.body)
    return child


def _data_mark(child: Child, seen: Seen | None, parent: Parent) -> str | None:
    marks = Marks.of(seen.live) if seen else Marks()
    # Values that were once generated may be kept nowhere else, even if a pass now states them outright.
    if marks.data in (ADOPTED, GENERATED) or not (marks.data or parent.protect_data):
        return marks.data
    is_inherited = (
        seen
        and seen.is_inherited
        and (seen.is_ours or has_only_writers(seen.live, parent.operator.child_managers))
    )
    if seen and not (seen.is_ours or earlier_owner(seen.live, parent.operator) or is_inherited):
        return ADOPTED
    stated = stated_mark(child.kind, child.body, child.options, parent.handler)
    if seen and not marks.data:
        # Nothing has noted whether it was adopted. Only data and a Secret are worth a write for the mark, but
        # a child that has lost our annotations gets them all back.
        is_due = child.kind == SECRET or child.is_data or (marks.operator and not marks.intent)
        if not is_inherited and (child.options.adopt or (is_due and was_made_by_another(seen.live))):
            return ADOPTED
        if not is_due:
            return None
    return GENERATED if seen and generated_keys(child.kind, seen.live) else stated


def next_write(child: Child, seen: Seen | None, parent: Parent) -> Write:
    """What a child needs, as `as_written` gives it. If `seen` is whole, the owner may have that object."""
    if not seen:
        return Write.CREATE
    if not (seen.is_ours or seen.is_whole):
        return Write.FETCH
    existing, live, owned = seen.snapshot, seen.live, seen.owned
    if existing.deleting and not parent.owner.deleting:
        return Write.NOTHING  # It is made anew once it has gone.
    may_stay = seen.is_ours or existing.deleting
    if child.options.update == "never":
        if may_stay and not marks_patch(child, live, parent.owner.uid):
            return Write.NOTHING
        return Write.MARK if seen.is_whole else Write.FETCH
    is_unchanged = is_unchanged_on(child, seen, parent)
    if may_stay and is_unchanged and (child.is_current(live, owned) or _has_admitted_outline(child, seen)):
        return Write.NOTHING
    if not seen.is_whole:
        return Write.APPLY if _is_plain_change(child, seen) else Write.FETCH
    if seen.is_ours and not seen.is_inherited and child.is_current(live, owned):
        return Write.MARK
    # Admission comes after the server has noted who owns what, so it never takes a field from us.
    if seen.is_ours and is_unchanged and owns_all(ownable(child.required or child.body), owned):
        # In its first generation, nobody has changed it since it was created.
        if existing.generation == 1 or seen.is_as_admitted:
            return Write.ACCEPT
        return Write.PROBE if seen.is_as_admitted is None else Write.REPAIR
    return Write.REPAIR


def is_unchanged_on(child: Child, seen: Seen, parent: Parent) -> bool:
    """Whether the object's last apply stated the same, and it has our marks. Webhooks may change the rest."""
    return (
        child.was_last_stated_of(seen.live)
        and not lost_mark(child, seen.snapshot, parent.owner.deleting, seen.live)
        and _has_data_mark(child, seen)
        and not seen.is_inherited
    )


def _has_data_mark(child: Child, seen: Seen) -> bool:
    present, wanted = Marks.of(seen.live), Marks.of(child.body)
    return (present.data, present.held_keys) == (wanted.data, wanted.held_keys)


def _has_admitted_outline(child: Child, seen: Seen) -> bool:
    return seen.admitted is not None and seen.admitted == outline_of(child, seen.live, seen.owned)


def _is_plain_change(child: Child, seen: Seen) -> bool:
    """Whether a child that is surely ours has a new intent that takes nothing away."""
    placement = seen.snapshot.placement
    is_surely_ours = seen.snapshot.owner or (child.is_data and placement and not placement.hub)
    return (
        bool(is_surely_ours)
        and not child.was_last_stated_of(seen.live)
        # A Secret with the same digest has got other values, either from the handler or from someone else.
        and (Marks.of(seen.live).intent != child.intent or owns_all(ownable(child.body), seen.owned))
        and not seen.is_inherited
        and _has_data_mark(child, seen)
        and not any(departures(seen.live, child.body, seen.owned))
    )
