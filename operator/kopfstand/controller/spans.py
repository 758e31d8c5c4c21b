"""What the span of a pass says."""

from collections.abc import Awaitable

from kopfstand.controller.cause import Cause
from kopfstand.declarations.operator import Handler
from kopfstand.model.kinds import Key
from kopfstand.pass_state.result import PassResult
from kopfstand.status.outcome import State
from kopfstand.telemetry.traces import Tracing


async def traced(
    tracing: Tracing, handler: Handler, key: Key, cause: Cause, running: Awaitable[PassResult]
) -> PassResult:
    """Await a pass inside its span."""
    attributes = {
        "k8s.namespace.name": key.namespace,
        "kopfstand.kind": handler.kind.resource,
        "kopfstand.name": key.name,
        "kopfstand.manager": handler.status_manager,
        "kopfstand.cause": str(cause),
    }
    verb = "report" if handler.is_report else "reconcile"
    with tracing.span_of_pass(f"{verb} {handler.kind.name}", attributes) as finish:
        result = await running
        outcome = result.outcome
        ending = {
            "kopfstand.outcome": outcome.state.value if outcome else "none",
            "kopfstand.reason": outcome.reason if outcome else "",
        }
        failed = outcome is not None and outcome.state in (State.FAILED, State.STALLED)
        finish({**ending, "kopfstand.writes": len(result.writes)}, failed)
        return result
