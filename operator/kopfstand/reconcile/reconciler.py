"""The live passes of one handler, and what is remembered between them."""

from collections.abc import Callable

from kopfstand.cache.cache import Cache
from kopfstand.cache.remote import Connections, User
from kopfstand.client.api import Api
from kopfstand.client.client import client_on
from kopfstand.declarations.lifespans import Values
from kopfstand.declarations.operator import Declarations, Handler
from kopfstand.declarations.settings import Settings
from kopfstand.effects.calls import CallOptions
from kopfstand.effects.live import Live, Wiring
from kopfstand.model.codec.dump import fields_of
from kopfstand.model.json import Json
from kopfstand.model.resource import status_model_of
from kopfstand.model.snapshot import Snapshot
from kopfstand.pass_state.owner import Memory, is_orphaning
from kopfstand.pass_state.result import PassResult
from kopfstand.pass_state.scene import Scene, Setup, Supervision
from kopfstand.reconcile.passes import Pass
from kopfstand.status.reporter import StatusReporter, forget_object, inherit_only, our_part
from kopfstand.telemetry.events import Event

_BLANK = Memory()


class Reconciler:
    """Runs the passes of one handler. It does not know when or why: that is the controller's job."""

    def __init__(
        self,
        operator: Declarations,
        handler: Handler,
        api: Api,
        cache: Cache,
        post: Callable[[Event], None],
        settings: Settings,
        values: Values,
        calls: CallOptions = CallOptions(),  # noqa: B008
        connections: Connections | None = None,
    ) -> None:
        """`post` sends an Event, `values` are for `ctx.use`, and `connections` lead to other clusters."""
        self.operator, self.handler = operator, handler
        self.setup = Setup.of(operator, handler, cache, settings, values)
        reporter = StatusReporter(
            client_on(api), handler.status_manager, migrate_from=operator.legacy_of(handler)
        )
        if operator.replaces and handler.kind_has_verdict and (model := status_model_of(handler.cls)):
            inherit_only(reporter, (field.wire for field in fields_of(model)))
        connections = connections or Connections(operator, settings)
        self.wiring = Wiring(handler, api, cache.handled[handler.kind], reporter, connections, post, calls)
        # By uid, for the few objects of which there is anything to remember.
        self._memories: dict[str, Memory] = {}

    async def run(self, obj: Snapshot, *, effects: Live, supervision: Supervision) -> PassResult:
        """Run one pass. `effects` are made from `wiring`."""
        self.notice(obj)
        before = self._memories.get(obj.uid, _BLANK)
        scene, is_complete = Scene(self.setup, effects, obj, before, supervision), False
        try:
            result = await Pass(scene).run()
            is_complete = not result.outcome or result.outcome.state.is_complete
        finally:
            scene.reads.close()
            effects.close(is_complete)
        if scene.memory is not before:
            # `notice` may have been called meanwhile.
            noticed = self._memories.get(obj.uid, before)
            self._memories[obj.uid] = scene.memory._replace(
                is_orphaning=noticed.is_orphaning or scene.memory.is_orphaning
            )
        return result

    def our_part(self, obj: Snapshot) -> Json:
        """The part of an object's status that this handler is responsible for."""
        return our_part(self.wiring.reporter, self.handler.kind, obj)

    def forget(self, uid: str) -> None:
        """Drop what is remembered of an object that is gone."""
        forget_object(self.wiring.reporter, uid)
        self._memories.pop(uid, None)
        self.setup.cache.statements.pop(uid, None)
        self.wiring.connections.keep_only(User(self.handler, uid))

    def notice(self, obj: Snapshot) -> None:
        """Take note of a version that may be gone again before a pass sees it."""
        if is_orphaning(obj):
            self._memories[obj.uid] = self._memories.get(obj.uid, _BLANK)._replace(is_orphaning=True)

    def close(self) -> None:
        """Let go of the other clusters that this handler's passes have used."""
        self.wiring.connections.release(self.handler)
