"""From an error that has ended a pass to its outcome, with what `@app.explain` and the journal can add."""

import traceback

from kopfstand.model.errors import UsageError, text_of
from kopfstand.model.hiding import scrubbed
from kopfstand.pass_state.scene import Scene
from kopfstand.status.outcome import NotReady, Outcome, Stalled, outcome_of_error


class ErrorWithSecret(Exception):
    """Stands in the log for an error that quotes a secret. Its text is that error's traceback, without it."""


def explained(error: BaseException, scene: Scene) -> Outcome:
    """How a pass ends when `error` leaves its handler."""
    outcome, journal = outcome_of_error(error), scene.journal
    if (cause := outcome.error) is not None:
        call = next((call for failed, call in journal.failed_calls if failed is cause), None)
        if verdict := _verdict_on(cause, scene):
            outcome = outcome_of_error(verdict)
        elif call and not isinstance(cause, UsageError):
            name = type(cause).__name__
            outcome = outcome._replace(
                message=f"{call.method} of {call.subject} failed with {name}: see the operator's log."
            )
    if not journal.secrets:
        return outcome
    if outcome.raised is not None:
        trace = "".join(traceback.format_exception(outcome.raised))
        if (safe := scrubbed(trace, journal.secrets)) != trace:
            outcome = outcome._replace(error=(stand_in := ErrorWithSecret(safe)), raised=stand_in)
    return outcome._replace(message=scrubbed(outcome.message, journal.secrets))


def _verdict_on(error: BaseException, scene: Scene) -> BaseException | None:
    """The first verdict among the explanations of the error's class and of its bases."""
    for cls in type(error).__mro__:
        if not (explain := scene.operator.explanations.get(cls)):
            continue
        try:
            verdict = explain(error)
        except (NotReady, Stalled) as raised:
            return raised
        except Exception as mistake:
            problem = scrubbed(f"{type(mistake).__name__}: {text_of(mistake)}", scene.journal.secrets)
            scene.journal.log.error("The explanation of %s has failed with %s", cls.__name__, problem)
            continue
        if isinstance(verdict, NotReady | Stalled):
            return verdict
        if verdict is not None:
            scene.journal.log.error(
                "The explanation of %s must return NotReady, Stalled or None.", cls.__name__
            )
    return None
