"""The gate: the one decision whether something may be deleted.

Pruning, recreating, letting go and `ctx.delete` all describe what would go as a `Candidate`, say why with a
`Motive`, and add what the pass knows. The gate answers delete, keep or wait, with a reason. It does not know
where a candidate lives, so a child in any home is judged by the same rules. The cleanup of an object that is
not being deleted is a candidate too, since it deletes things that we cannot see.

The first rule in `RULES` that applies decides. A candidate is deleted only if none applies.
"""

from collections.abc import Callable, Iterable
from enum import Enum
from typing import NamedTuple

ONLY_IN_THE_COPY = "only the copy of the record says that it is this owner's"
_OWNER_CHANGED = "its owner has just changed"


class Motive(Enum):
    """Why something would be deleted. Each value completes the sentence "Deleted the child, ..."."""

    PRUNE = "which is no longer stated"
    RECREATE = "to make it anew, as it cannot be changed"
    LET_GO = "as its owner is no longer selected"
    ASKED = "as the handler asked"
    REPLACE = "to have it made anew from the present template"
    # For the children that Kubernetes does not delete with their owner.
    OWNER_DELETED = "as its owner is being deleted"


class Action(Enum):
    """What the gate can answer."""

    DELETE = "delete"
    # It stays, and asking again with the same facts will not change that.
    KEEP = "keep"
    # It stays for now, because the pass does not know enough.
    WAIT = "wait"


class Candidate(NamedTuple):
    """The facts about one thing that would be deleted. It is known by its uid, and never by its name."""

    uid: str
    # How messages speak of it.
    name: str
    # Whether this operator made or adopted it for this owner.
    is_ours: bool = True
    # Whether it is being deleted already.
    is_leaving: bool = False
    # Whether this pass has stated it.
    is_stated: bool = False
    # Whether it was last stated with `keep=True`, with `orphan=True`, or with `orphan=False`.
    is_kept: bool = False
    is_orphan: bool = False
    goes: bool = False
    # Whether it is in its owner's namespace, where pods that go only after the owner may be using it.
    is_beside: bool = False
    # The stated workload whose earlier pods may still need it, if there is one.
    needed_by: str | None = None
    # Why it may be someone else's too, if it may.
    doubt: str | None = None
    # Why it may hold data, like "it is a PersistentVolumeClaim". None if it can be made again.
    data: str | None = None
    # Whether the handler states something other than it did when it last wrote the child.
    intent_changed: bool = False
    # Whether the server itself has said that the change touches an immutable field.
    is_immutable: bool = False


class Knowledge(NamedTuple):
    """What a pass knows when it asks."""

    protect_data: bool = False
    # Why the pass may not have seen all that it asked about.
    gap: str | None = None
    # Whether the server has another version of the owner than the one that the pass has judged.
    owner_changed: bool = False
    # Whether the owner's last pass ended with `Paused`.
    is_paused: bool = False
    # Whether the owner has the annotation by which a person allows this motive to delete data.
    has_consent: bool = False
    # Whether the last complete pass saw the owner as it is now, so that `orphan=False` is still its wish.
    is_judged: bool = False
    # Whether the owner was deleted with `--cascade=orphan`.
    is_orphaning: bool = False


class Decision(NamedTuple):
    """The gate's answer about one candidate. One that `is_held` is kept until a person decides."""

    action: Action
    candidate: Candidate
    motive: Motive
    reason: str = ""
    is_held: bool = False


class GateRule(NamedTuple):
    """One reason not to delete. `reason` may name the candidate's members, and the knowledge's `gap`."""

    name: str
    applies: Callable[[Candidate, Motive, Knowledge], bool]
    action: Action
    reason: str
    holds: bool = False


def _is_protected(candidate: Candidate, motive: Motive, known: Knowledge) -> bool:
    is_wished = motive is Motive.OWNER_DELETED and candidate.goes and known.is_judged
    is_on_purpose = motive is Motive.ASKED or known.has_consent or is_wished
    return known.protect_data and candidate.data is not None and not is_on_purpose


RULES = (
    GateRule("foreign", lambda child, _, __: not child.is_ours, Action.KEEP, "it is not this owner's child"),
    GateRule("leaving", lambda child, _, __: child.is_leaving, Action.KEEP, "it is being deleted already"),
    GateRule(
        "stated",
        lambda child, motive, _: child.is_stated and motive is not Motive.RECREATE,
        Action.KEEP,
        "this pass states it",
    ),
    GateRule(
        "changeable",
        lambda child, motive, _: motive is Motive.RECREATE and not child.is_immutable,
        Action.KEEP,
        "the server does not call the field immutable",
    ),
    GateRule(
        "same intent",
        lambda child, motive, _: motive is Motive.RECREATE and not child.intent_changed,
        Action.KEEP,
        "what is stated has not changed, so someone else has made the difference",
    ),
    GateRule(
        "orphaned data",
        lambda child, motive, known: (
            child.is_orphan
            and motive is Motive.PRUNE
            and _is_protected(child, motive, known)
            and not known.gap
        ),
        Action.KEEP,
        "{data}",
        holds=True,
    ),
    GateRule(
        "orphan",
        lambda child, motive, _: child.is_orphan and motive is not Motive.ASKED,
        Action.KEEP,
        "it is stated with orphan=True",
    ),
    GateRule(
        "kept",
        lambda child, motive, _: child.is_kept and motive in (Motive.PRUNE, Motive.LET_GO),
        Action.KEEP,
        "it was stated with keep=True",
    ),
    GateRule(
        "orphaning",
        lambda _, motive, known: motive is Motive.OWNER_DELETED and known.is_orphaning,
        Action.KEEP,
        "its owner was deleted with --cascade=orphan",
    ),
    GateRule("gap", lambda _, __, known: known.gap is not None, Action.WAIT, "{gap}"),
    GateRule(
        "paused",
        lambda _, motive, known: motive is Motive.LET_GO and known.is_paused and not known.has_consent,
        Action.KEEP,
        "the object is paused",
        holds=True,
    ),
    GateRule("doubt", lambda child, _, __: child.doubt is not None, Action.KEEP, "{doubt}", holds=True),
    GateRule("data", _is_protected, Action.KEEP, "{data}", holds=True),
    GateRule(
        "needed",
        lambda child, motive, _: motive is Motive.PRUNE and child.needed_by is not None,
        Action.KEEP,
        "the rollout of {needed_by} is not over",
    ),
    GateRule("owner changed", lambda _, __, known: known.owner_changed, Action.WAIT, _OWNER_CHANGED),
)


def why_deferred(decisions: Iterable[Decision]) -> str | None:
    """What to say of the first decision that is to wait, if there is one.

    If the owner has merely changed, there is nothing to say, since another pass is on its way.
    """
    waiting = (each for each in decisions if each.action is Action.WAIT and each.reason != _OWNER_CHANGED)
    return next((f"{each.candidate.name} is not pruned, since {each.reason}" for each in waiting), None)


def is_wish_outdated(decision: Decision) -> bool:
    """Whether data that stays unstated still has `orphan=False`.

    No edit of its owner could take that back.
    """
    child = decision.candidate
    stays = decision.motive is Motive.PRUNE and decision.action is Action.KEEP and child.is_ours
    return stays and child.goes and child.data is not None and not (child.is_leaving or child.is_stated)


def decide(candidate: Candidate, motive: Motive, known: Knowledge) -> Decision:
    """Whether a candidate is deleted, kept or left for a later pass, and why."""
    for rule in RULES:
        if rule.applies(candidate, motive, known):
            reason = rule.reason.format(gap=known.gap, **candidate._asdict())
            # The author has asked for a kept child to stay, so nobody needs to be told that it does.
            return Decision(rule.action, candidate, motive, reason, rule.holds and not candidate.is_kept)
    return Decision(Action.DELETE, candidate, motive)
