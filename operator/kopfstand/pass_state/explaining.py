"""From an error to an outcome or a problem, with what `@app.explain` and the journal can add."""

import traceback
from collections.abc import Callable, Hashable

from kopfstand.decide.problems import Problem, Trouble, problem_of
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
            message = f"{call.method} of {call.subject} failed with {type(cause).__name__}"
            outcome = outcome._replace(message=f"{message}: see the operator's log.")
    if not journal.secrets:
        return outcome
    if outcome.raised is not None:
        trace = "".join(traceback.format_exception(outcome.raised))
        if (safe := scrubbed(trace, journal.secrets)) != trace:
            stand_in = ErrorWithSecret(safe)
            outcome = outcome._replace(error=stand_in, raised=stand_in)
    return outcome._replace(message=scrubbed(outcome.message, journal.secrets))


def note_failure(
    scene: Scene, error: BaseException, reason: str, what: str, subject: Hashable = None
) -> None:
    """Note `what` an error has caused, since the handler may catch it."""
    why = explained(error, scene)
    told = why._replace(reason=reason, message=f"{what}. {why.message or why.reason}")
    scene.journal.problems.append(problem_of(told, subject))


class Applying:
    """Goes around an attempt to apply a child. One that succeeds resolves what an earlier one has met."""

    def __init__(self, scene: Scene, child: Hashable, name: Callable[[], str]) -> None:
        self._scene, self._child, self._name = scene, child, name

    def __enter__(self) -> None:
        if problems := self._scene.journal.problems:
            problems[:] = [each for each in problems if each.subject != self._child]

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            what = f"{self._name()} could not be applied"
            note_failure(self._scene, error, "ChildNotApplied", what, self._child)


def note_unstatable(scene: Scene, error: UsageError) -> None:
    """If the handler catches this error, it lacks a child, and we cannot tell which one it wants."""
    why = f"could not be stated: {error}"
    problem = Problem(Trouble.FAILED, "ChildNotApplied", f"A child {why}", gap=f"a child {why}")
    scene.journal.problems.append(problem)


def _verdict_on(error: BaseException, scene: Scene) -> BaseException | None:
    """The first verdict among the explanations of the error's class and of its bases."""
    log = scene.journal.log
    for cls in type(error).__mro__:
        if not (explain := scene.operator.explanations.get(cls)):
            continue
        try:
            verdict = explain(error)
        except (NotReady, Stalled) as raised:
            return raised
        except Exception as mistake:
            problem = scrubbed(f"{type(mistake).__name__}: {text_of(mistake)}", scene.journal.secrets)
            log.error("The explanation of %s has failed with %s", cls.__name__, problem)
            continue
        if isinstance(verdict, NotReady | Stalled):
            return verdict
        if verdict is not None:
            log.error("The explanation of %s must return NotReady, Stalled or None.", cls.__name__)
    return None
