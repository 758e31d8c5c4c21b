"""Which changes wake which objects.

An object is woken by a change of its spec, labels or annotations, by the loss of its status or its
finalizer, by any change of a child, and by any change of what its last pass read.

Our own writes come back as changes too, and must wake nothing. A write's watch event can arrive before
its answer, so while a pass runs we cannot tell whose a change is. Such changes are therefore held, and
judged when the pass ends and its result lists the versions that it made.
"""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kopfstand.cache.cache import Cache
from kopfstand.cache.partition import Partition, Sync
from kopfstand.cache.queries import Dependency, Reader
from kopfstand.cache.store import Change, Store
from kopfstand.controller import fights
from kopfstand.controller.announcements import Announcer
from kopfstand.controller.cause import Cause, Trigger
from kopfstand.controller.holds import Holds
from kopfstand.controller.queue import Queue
from kopfstand.controller.retries import Retries
from kopfstand.controller.schedule import Timing
from kopfstand.controller.share import Share
from kopfstand.decide.finalizers import release_command
from kopfstand.decide.gate import Motive
from kopfstand.decide.holds import is_held_unselected, stored_hold
from kopfstand.decide.selection import Selection, judge, selection_differs
from kopfstand.model.json import same
from kopfstand.model.kinds import Key, Kind
from kopfstand.model.names import OPERATOR_LABEL
from kopfstand.model.resource import is_foreign
from kopfstand.model.snapshot import Snapshot, conditions_in
from kopfstand.pass_state.result import PassResult
from kopfstand.reconcile.reconciler import Reconciler
from kopfstand.status.conditions import is_verdict
from kopfstand.status.intent import status_of
from kopfstand.status.parts import reported
from kopfstand.status.record import stored_record

_START, _OBJECT, _STATUS = Cause(Trigger.START), Cause(Trigger.OBJECT), Cause(Trigger.STATUS)


@dataclass
class _Held:
    """The changes that came during one pass."""

    # Those of children and of what was read, by the uid and version that each left.
    of_others: dict[tuple[str, int | None], Cause] = field(default_factory=dict)
    of_status: list[Change] = field(default_factory=list)
    # Those among the first that have altered the answer to a read.
    read: set[tuple[str, int | None]] = field(default_factory=set)


class Wakeups:
    """Listens to the cache on behalf of one handler, from `listen` to `close`, and fills its queue."""

    def __init__(
        self,
        reconciler: Reconciler,
        cache: Cache,
        queue: Queue,
        retries: Retries,
        announcer: Announcer,
        timing: Timing,
        share: Share,
    ) -> None:
        self._reconciler, self._handler, self._cache = reconciler, reconciler.handler, cache
        self._queue, self._retries, self._announcer, self._timing = queue, retries, announcer, timing
        self._store, self._share = cache.handled[self._handler.kind], share
        self._now = asyncio.get_running_loop().time
        self._held: dict[Key, _Held] = {}
        self._reads: dict[Key, list[Dependency]] = {}
        self._status_fights: dict[Key, fights.Fight] = {}
        self._child_fights: dict[Key, fights.Fight] = {}
        self._let_go_fights: dict[Key, fights.Fight] = {}
        self.holds = Holds(announcer)
        self._subscriptions = contextlib.ExitStack()

    @property
    def is_delaying_repairs(self) -> bool:
        """Whether a fight is holding back the repair of some child."""
        return any(fight.not_before > self._now() for fight in self._child_fights.values())

    def listen(self, on_sync: Callable[[Store, Partition, Sync], None]) -> None:
        """Start to follow the cache. `on_sync` hears of the state of each store that the handler needs."""
        self._subscribe(self._store.listeners, self._on_change)
        for kind in self._handler.owns:
            self._subscribe(self._cache.owned[kind].store.listeners, functools.partial(self._on_child, kind))
        for store in self._cache.needed_by(self._handler):
            self._subscribe(store.sync_listeners, functools.partial(on_sync, store))

    def close(self) -> None:
        """Leave no trace in the cache."""
        self._subscriptions.close()
        self._reconciler.close()
        for key in list(self._reads):
            self._untrack(key)

    def begin_pass(self, key: Key) -> Callable[[Dependency], None]:
        """Start to hold an object's changes, and return the function that tracks the pass's reads."""
        self._untrack(key)
        self._held[key] = _Held()
        return functools.partial(self._track, key)

    def end_pass(self, key: Key, cause: Cause, result: PassResult) -> None:
        """Wake the object again if any change during its pass was not the pass's own."""
        held = self._held.pop(key)
        if key not in self._store.objects:
            self.forget(key, result.first.uid)
            return
        self.holds.note(result)
        if result.let_go and result.writes:
            self._count_letting_go(key, cause, result)
        elif self._handler.when and result.statuses_sent:
            self._warn_if_unselected(result)
        if cause.trigger is Trigger.CHILD:
            self._count_rewrites(key, result)
        if self._handler.parts:
            self._wake_if_part_is_dropped(result.first, result.latest)
        for identity, other in held.of_others.items():
            if identity not in result.echoes or (identity in held.read and _has_pruned(result, identity[0])):
                self._wake(key, other)
        for change in held.of_status:
            # The pass has compared its status with every version up to the latest that it knew of.
            if change.new and change.new.version > result.latest.version:
                self._restore_if_lost(change)
            if change.identity not in result.echoes:
                self._wake_on_status(change)

    def abandon_pass(self, key: Key) -> None:
        """Stop holding and tracking for a pass that was cut short.

        The object is run anew, by us or by whoever takes it over.
        """
        self._held.pop(key, None)
        self._untrack(key)

    def forget(self, key: Key, uid: str) -> None:
        """Drop all that is kept about an object."""
        self._untrack(key)
        self._status_fights.pop(key, None)
        self._child_fights.pop(key, None)
        self._let_go_fights.pop(key, None)
        self.holds.forget(key)
        self._retries.forget(key)
        self._reconciler.forget(uid)
        self._queue.cancel_timer(key)

    def _subscribe(self, listeners: list[Any], listener: Any) -> None:
        listeners.append(listener)
        self._subscriptions.callback(listeners.remove, listener)

    def _track(self, key: Key, dependency: Dependency) -> None:
        dependency.tracker.add(dependency.query, Reader(self._on_read, key))
        self._reads.setdefault(key, []).append(dependency)

    def _untrack(self, key: Key) -> None:
        for tracker, query in self._reads.pop(key, ()):
            tracker.remove(query, Reader(self._on_read, key))

    def _on_change(self, change: Change) -> None:
        key, old, new = change.key, change.old, change.new
        if old and (not new or new.uid != old.uid):
            self.forget(key, old.uid)
        if old and not new and not (old.deleting and key in self._held) and self._share.includes(old.uid):
            self._warn_if_stranded(old)
        if not new or self._is_first_list(self._store, key) or not self._share.includes(new.uid):
            return
        self._reconciler.notice(new)
        if not old or not change.is_status_only or self._finalizers_need_work(old, new):
            if old and old.generation != new.generation:
                self._retries.reset_backoff(key)
                self._child_fights.pop(key, None)
            self._queue.add(key, _OBJECT)
        elif key in self._held:
            self._held[key].of_status.append(change)
        else:
            self._restore_if_lost(change)
            self._wake_on_status(change)

    def _warn_if_stranded(self, obj: Snapshot) -> None:
        """An object cannot be deleted while it has our finalizer, so this one has left what we serve."""
        operator, selector = self._reconciler.operator, self._store.selector.text
        is_served = self._store.partition_of(obj.key.namespace)
        if (
            self._handler.may_finalize
            and operator.finalizer in obj.finalizers
            and (selector or not is_served)
        ):
            left = (
                f"It no longer matches the label selector {selector!r}"
                if is_served
                else "Its namespace is no longer served"
            )
            message = (
                f"{left}, but it may still have "
                f"the finalizer {operator.finalizer}. If no other install serves it, put the labels back, or "
                f"free it without cleanup: `{release_command(operator.name, self._handler.kind, *obj.key)}`."
            )
            self._announcer.warn(obj, "FinalizerStranded", message)

    def _finalizers_need_work(self, old: Snapshot, new: Snapshot) -> bool:
        operator = self._reconciler.operator
        lost = operator.finalizer in old.finalizers and operator.finalizer not in new.finalizers
        earlier = operator.earlier_finalizers
        has_inherited = any(name in new.finalizers and name not in old.finalizers for name in earlier)
        return has_inherited or (lost and self._handler.may_finalize and not new.deleting)

    def _on_child(self, kind: Kind, change: Change) -> None:
        first_list = self._is_first_list(self._cache.owned[kind].store, change.key)
        for child in (change.old, change.new):
            if key := self._owner_of(child):
                self._on_other(key, _START if first_list else Cause(Trigger.CHILD, kind, change.key), change)

    def _on_read(self, key: Key, kind: Kind, change: Change | None) -> None:
        if not change:
            self._queue.add(key, Cause(Trigger.RECOVERY))
        else:
            if key in self._held:
                self._held[key].read.add(change.identity)
            is_owned = kind in self._handler.owns or kind in self._handler.remote.owns
            is_child = is_owned and self._may_be_child_of(key, change.new or change.old)
            self._on_other(key, Cause(Trigger.CHILD if is_child else Trigger.READ, kind, change.key), change)

    def _on_other(self, key: Key, cause: Cause, change: Change) -> None:
        if key in self._held:
            self._held[key].of_others.setdefault(change.identity, cause)
        elif (obj := self._store.objects.get(key)) and self._share.includes(obj.uid):
            self._wake(key, cause)

    def _wake(self, key: Key, cause: Cause) -> None:
        fight = self._child_fights.get(key) if cause.trigger is Trigger.CHILD else None
        self._queue_after(key, cause, fight)

    def _queue_after(self, key: Key, cause: Cause, fight: fights.Fight | None) -> None:
        """Queue an object once `fight` allows it, and any fight about letting the object go."""
        waits = [each.not_before for each in (fight, self._let_go_fights.get(key)) if each]
        self._queue.add(key, cause, max(waits) - self._now() if waits else 0)

    def _owner_of(self, child: Snapshot | None) -> Key | None:
        kind = self._handler.kind
        if child and child.placement and not child.placement.hub:
            resource, namespace, name = child.placement.owner.split("/")
            return Key(namespace, name) if resource == kind.resource else None
        if not child or not child.owner or child.owner.kind != kind.name:
            return None
        return Key(child.key.namespace if kind.namespaced else "", child.owner.name)

    def _may_be_child_of(self, key: Key, obj: Snapshot | None) -> bool:
        if obj and not obj.owner:
            return (obj.labels or {}).get(OPERATOR_LABEL) == self._reconciler.operator.slug
        return self._owner_of(obj) == key

    @staticmethod
    def _is_first_list(store: Store, key: Key) -> bool:
        """Whether a change is just part of a list after which every object runs anyway."""
        partition = store.partition_of(key.namespace)
        return not partition or not partition.sync.has_list

    def _count_letting_go(self, key: Key, cause: Cause, result: PassResult) -> None:
        """An object that we must let go again, though nobody has edited it, is being taken on by another."""
        if cause.trigger in (Trigger.CHILD, Trigger.STATUS):
            fight = self._let_go_fights[key] = fights.next_round(
                self._let_go_fights.get(key), fights.LET_GO_STAKES, self._now(), self._timing
            )
            if fight.delay:
                self._announcer.warn(result.latest, "SelectionContested", fights.LET_GO_FIGHT)

    def _warn_if_unselected(self, result: PassResult) -> None:
        first, latest = result.first, result.latest
        if (
            first.inputs == latest.inputs
            and not first.deleting
            and judge(self._handler, latest)[0] is Selection.UNSELECTED
            and judge(self._handler, first)[0] is Selection.SELECTED
        ):
            message = (
                "The status that the handler has just written makes its own when= false, so the next pass "
                "treats this object as no longer selected: look at the status inside the handler instead."
            )
            self._announcer.warn(latest, "UnselectedByStatus", message)

    def _count_rewrites(self, key: Key, result: PassResult) -> None:
        if rewritten := [change for change in result.children if change.written]:
            timing = self._timing._replace(
                backoff_max=min(self._timing.backoff_max, fights.LONGEST_CHILD_WAIT)
            )
            fight = self._child_fights[key] = fights.next_round(
                self._child_fights.get(key), fights.child_stakes(rewritten), self._now(), timing
            )
            if fight.delay:
                change = max(rewritten, key=lambda change: fight.rounds[change.kind, change.key])
                self._announcer.warn(result.latest, "ChildContested", fights.describe_child_fight(change))

    def _wake_on_status(self, change: Change) -> None:
        handler, old, new = self._handler, change.old, change.new
        if not old or not new:
            return
        if any(reported(each.part, old) != reported(each.part, new) for each in handler.parts):
            self._queue.add(change.key, _STATUS)
        self._wake_if_part_is_dropped(old, new)
        if not (handler.on_status or handler.when) or same(status_of(old), status_of(new)):
            return
        if handler.on_status or selection_differs(handler, old, new):
            self._queue_after(change.key, _STATUS, self._status_fights.get(change.key))

    def _wake_if_part_is_dropped(self, old: Snapshot, new: Snapshot) -> None:
        """A named reconciler that a status has unselected reports no more, and yet its verdict must go."""
        if any(
            each.when
            and reported(each.part, new)
            and judge(each, new)[0] is Selection.UNSELECTED
            and selection_differs(each, old, new)
            for each in self._handler.parts
        ):
            # Its filter may look at the very verdict, so this backs off as a fight does.
            fight = self._status_fights[new.key] = fights.next_round(
                self._status_fights.get(new.key), fights.STATUS_STAKES, self._now(), self._timing
            )
            self._queue_after(new.key, _STATUS, fight)

    def _our_part(self, obj: Snapshot) -> list[Any]:
        # A verdict that someone else has put there is as wrong as one that is missing.
        conditions = conditions_in(status_of(obj)) if self._handler.gives_verdict else ()
        is_shared = self._handler.is_report or is_foreign(self._handler.cls) or self._handler.lead.parts
        record = None if is_shared else stored_record(obj)
        return [self._reconciler.our_part(obj), record, [c["type"] for c in conditions if is_verdict(c)]]

    def _may_be_anothers(self, old: Snapshot, new: Snapshot) -> bool:
        """Whether we have no part in the status, or only hold an object that another may have taken over."""
        is_held = is_held_unselected(new) or (is_held_unselected(old) and stored_hold(new) is not None)
        return is_held or not (self._reconciler.our_part(old) or self._reconciler.our_part(new))

    def _restore_if_lost(self, change: Change) -> None:
        key, old, new, manager = change.key, change.old, change.new, self._handler.status_manager
        if not old or not new or same(self._our_part(old), self._our_part(new)):
            return
        if self._may_be_anothers(old, new) and judge(self._handler, new)[0] is not Selection.SELECTED:
            return
        fight = self._status_fights[key] = fights.next_round(
            self._status_fights.get(key), fights.STATUS_STAKES, self._now(), self._timing
        )
        self._queue_after(key, _STATUS, fight)
        if fight.delay:
            self._announcer.warn(new, "StatusContested", fights.describe_status_fight(old, new, manager))


def _has_pruned(result: PassResult, uid: str) -> bool:
    """That happens after the handler has returned, so its reads cannot have allowed for it."""
    return any(
        each.motive is Motive.PRUNE and each.before and each.before.uid == uid for each in result.children
    )
