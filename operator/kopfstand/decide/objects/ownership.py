"""Whose an object is, and whether a pass may take it for its child.

An object with a controller belongs to that controller. One without belongs to the owner that our
annotation names, for as long as that owner exists. A restore or an orphaning delete leaves children whose
owner is gone, and those are free for the next owner that states them. Anything else needs `adopt=True`.

Data, and a child away from its owner, has a placement, which counts as a controller does. It passes to a
later owner of the same name, and to no other while there is one of that name, or while we cannot tell.
"""

from typing import NamedTuple

from kopfstand.decide.gate import Candidate
from kopfstand.decide.marks import Marks
from kopfstand.decide.objects.generated import generated_keys
from kopfstand.decide.objects.intent import Child, placement_for
from kopfstand.decide.objects.parent import Parent
from kopfstand.decide.objects.takeover import makers_of
from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.model.data import ADOPTED, DECLARED, GENERATED, NO_DATA, data_in, was_made_by_another
from kopfstand.model.json import Json
from kopfstand.model.kinds import CONFIG_MAP, SECRET, Key, Kind, key_of
from kopfstand.model.names import (
    INTENT_ANNOTATION,
    KEEP_ANNOTATION,
    OPERATOR_LABEL,
    OWNER_ANNOTATION,
    PLACEMENT_ANNOTATION,
)
from kopfstand.model.placement import is_copy, placement_of
from kopfstand.model.snapshot import Snapshot, controller_of


def earlier_owner(live: Json, operator: Declarations) -> str | None:
    """The uid of the owner for which this operator made an object, if it made the object at all."""
    marks = Marks.of(live)
    # A placement stands for the other marks, if someone has removed those.
    if marks.operator in (None, operator.slug) and placement_of(live["metadata"]):
        return marks.owner or "unknown"
    return marks.owner if marks.operator == operator.slug and not is_copy(live["metadata"]) else None


def is_ours(live: Json, owner_uid: str) -> bool:
    """Whether an object already belongs to this owner."""
    if controller := controller_of(live["metadata"]):
        return controller.uid == owner_uid
    return Marks.of(live).owner == owner_uid and not is_copy(live["metadata"])


class Claimant(NamedTuple):
    """Another owner, which keeps an object for as long as it exists. It is known by its name or its uid."""

    kind: Kind
    key: Key
    uid: str = ""


def claimants_of(kind_of_child: Kind, live: Json, parent: Parent) -> list[Claimant]:
    """The owners to look for, before `why_not_free` can judge an object that is not yet ours."""
    handlers, earlier = parent.operator.handlers, earlier_owner(live, parent.operator)
    if not earlier or controller_of(live["metadata"]) or Marks.of(live).placement == "":
        return []
    if placement := placement_of(live["metadata"]):
        resource, namespace, name = placement.owner.split("/")
        is_another = placement.hub == parent.hub and placement.owner != parent.name
        kinds = [each.kind for each in handlers if each.kind.resource == resource and is_another]
        return [Claimant(kind, Key(namespace, name)) for kind in kinds[:1]]
    if parent.hub:
        return []
    resource, namespace = kind_of_child.resource, key_of(live).namespace
    owners = {each.kind for each in handlers if any(owned.resource == resource for owned in each.owns)}
    # A restore into another namespace leaves the original owner alive, but it cannot own this copy.
    return [Claimant(kind, Key(namespace if kind.namespaced else "", ""), earlier) for kind in owners]


def why_not_free(child: Child, live: Json, parent: Parent, living: Claimant | None) -> str | None:
    """Why this owner may not take an object that is not yet its own. `living` is a claimant that exists."""
    subject, owner = f"{parent.describe(child.kind, child.key)} exists and", parent.owner
    alone = "so it is left alone: give the child another name"
    if controller := controller_of(live["metadata"]):
        if not is_of_a_namesake(live, parent):
            whose = "another controller" if parent.hub else f"{controller.kind} {controller.name}"
            return f"{subject} belongs to {whose}, {alone}"
        if (
            earlier_owner(live, parent.operator)
            and parent.protect_data
            and (child.is_data or data_of(child.kind, live, parent.handler))
        ):
            return None
        return (
            f"{subject} belongs to an earlier {controller.kind} {controller.name}. It is made anew once "
            "Kubernetes has deleted it"
        )
    earlier, placement = earlier_owner(live, parent.operator), placement_of(live["metadata"])
    holder = None
    if living:
        holder = f"another {living.kind.name}" if parent.hub else living.kind.describe(living.key)
    if placement:
        resource, namespace, _ = placement.owner.split("/")
        if not earlier or all(each.kind.resource != resource for each in parent.operator.handlers):
            holder = "another operator"
        elif placement.hub != parent.hub:
            holder = "an owner in another cluster"
        if holder:
            return (
                f"{subject} belongs to {holder}, {alone}. If that owner is gone for good, make the child's "
                f"annotation {PLACEMENT_ANNOTATION} empty."
            )
        # What one tenant has left behind does not pass to another by a mere name.
        is_heir = namespace == owner.key.namespace
    elif Marks.of(live).placement == "":
        is_heir = bool(earlier)
    elif holder:
        return f"{subject} belongs to {holder}, {alone}"
    else:
        # A predecessor may have referred to the owner without calling it the controller.
        is_inherited = makers_of(live, owner.uid).intersection(parent.operator.earlier_managers)
        is_heir = bool(earlier or is_inherited) and not parent.is_away(child.key)
    if is_heir or child.options.adopt:
        return None
    origin = "was left by an owner elsewhere" if earlier else "was not made by this operator"
    return f"{subject} {origin}, {alone}, or take it over with ctx.apply(..., adopt=True)"


def is_of_a_namesake(live: Json, parent: Parent) -> bool:
    """Whether an object's controller is an earlier owner of this one's name, which therefore has gone."""
    kind, owner = parent.handler.kind, parent.owner
    return not parent.hub and any(
        each.get("controller")
        and (each.get("apiVersion", "").rpartition("/")[0], each["kind"], each["name"])
        == (kind.group, kind.name, owner.key.name)
        and each["uid"] != owner.uid
        and owner.key.namespace in ("", live["metadata"].get("namespace"))
        for each in live["metadata"].get("ownerReferences", ())
    )


def data_of(kind: Kind, live: Json, handler: Handler) -> str | None:
    """Why a stored child may hold data. An earlier release may have left it without the mark for that."""
    mark = Marks.of(live).data
    if mark in (None, NO_DATA) and handler.data and kind.resource in handler.data:
        mark = DECLARED
    elif mark in (None, NO_DATA) and generated_keys(kind, live):
        mark = GENERATED
    return data_in(kind, live, mark)


def sheltering_patch(parent: Parent, kind: Kind, live: Json, why: str) -> Json:
    """The merge patch of `metadata` that gives data a placement in place of its references to the owner."""
    references, present = live["metadata"].get("ownerReferences", []), Marks.of(live)
    if (others := [each for each in references if each["uid"] != parent.owner.uid]) == references:
        return {}
    placed = placement_for(parent, key_of(live), None, True)
    wanted = present._replace(operator=placed.operator, placed_by=placed.placed_by, owner=placed.owner)
    if not placement_of(live["metadata"]):
        wanted = wanted._replace(placement=placed.placement)
    # `why` is the sentence that `data_in` gives for a mark, so this finds that mark again.
    matching = (each for each in (ADOPTED, GENERATED, DECLARED) if data_in(CONFIG_MAP, {}, each) == why)
    mark = next(matching, present.data)
    # The digest of an earlier release would confirm a guess at a Secret's values.
    wanted = wanted._replace(data=mark, intent=None if kind == SECRET else present.intent)
    return present.patch_to(wanted) | {"ownerReferences": others or None}


def candidate_of(parent: Parent, kind: Kind, snapshot: Snapshot, live: Json) -> Candidate:
    """What the gate needs to know of a stored object. `live` is that, with or without `managedFields`."""
    marks, placement, uid = Marks.of(live), snapshot.placement, parent.owner.uid
    # A user's copy of a child has all our marks, but no entry of ours in its `managedFields`.
    is_written_by_us = snapshot.is_written_by(parent.handler.field_manager)
    is_inherited = not makers_of(live, uid).isdisjoint(parent.operator.earlier_managers)
    if placement:
        # A placement shows a copy, unless that has the same name in another cluster.
        is_placed_for_owner = placement.owner == parent.name and placement.hub == parent.hub
        is_placed_by_us = is_placed_for_owner and marks.operator == parent.operator.slug
        is_child = is_placed_by_us and (is_written_by_us or not parent.hub)
    else:
        is_child = is_ours(live, uid) and (is_written_by_us or is_inherited) and not parent.hub
    was_adopted = not marks.data and not is_inherited and was_made_by_another(live)
    return Candidate(
        snapshot.uid,
        parent.describe(kind, snapshot.key),
        is_ours=is_child,
        is_leaving=snapshot.deleting,
        is_kept=marks.is_kept,
        is_orphan=placement.orphan if placement else not snapshot.owner,
        goes=bool(placement and placement.goes),
        is_beside=bool(placement and not parent.hub and (placement.beside or not parent.owner.key.namespace)),
        data=data_of(kind, live, parent.handler) or data_in(kind, live, ADOPTED if was_adopted else NO_DATA),
    )


def marks_patch(child: Child, live: Json, owner_uid: str) -> Json:
    """The merge patch of `metadata` that says whose an object is, and changes nothing else."""
    wanted, present = Marks.of(child.body), Marks.of(live)
    # These describe the object's content, which stays as it is.
    of_content = {
        name: getattr(present, name)
        for name in ("intent", "paths", "shared", "scaled", "unrecorded", "ttl", "held_keys", "needs")
    }
    if child.kind == SECRET and present.intent and child.options.update == "never":
        of_content["intent"] = None  # That of an earlier release would confirm a guess at its values.
    patch = present.patch_to(wanted._replace(**of_content))
    ours = [ref for ref in child.body["metadata"].get("ownerReferences", ()) if ref.get("uid") == owner_uid]
    references = live["metadata"].get("ownerReferences", [])
    if ours != [ref for ref in references if ref["uid"] == owner_uid]:
        patch["ownerReferences"] = [ref for ref in references if ref["uid"] != owner_uid] + ours
    return patch


def lost_mark(
    child: Child, stored: Snapshot, is_owner_deleting: bool, live: Json | None = None
) -> str | None:
    """The first of the marks that we rely on which a child lacks after our write, if there is one.

    `live` is the stored object, if that has been parsed already.
    """
    if stored.found_current == child.digest:
        return None  # That spares the parsing.
    wanted = Marks.of(child.body)
    if stored.owner and wanted.are_plainly_on(stored):
        return None
    present = Marks.of(live or stored.parse())
    if present.operator != wanted.operator:
        return f"the label {OPERATOR_LABEL}={wanted.operator}"
    if not (stored.owner or stored.placement or child.options.orphan or child.is_placed or is_owner_deleting):
        return "its owner reference"
    is_placed_orphan = stored.placement and stored.placement.orphan
    lacks = {
        PLACEMENT_ANNOTATION: wanted.placement and present.placement is None,
        KEEP_ANNOTATION: wanted.keep and present.keep is None and not is_placed_orphan,
        OWNER_ANNOTATION: not stored.owner and present.owner is None,
        INTENT_ANNOTATION: child.options.update != "never" and present.intent is None,
    }
    return next((f"the annotation {name}" for name, is_lacking in lacks.items() if is_lacking), None)
