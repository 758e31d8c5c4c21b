"""Errors that need no server to find."""

from pydantic import ValidationError


class UsageError(ValueError):
    """A declaration or a call has a mistake in it.

    The text names the fix, and is safe to show in a status.
    """


class InvalidObject(ValueError):
    """A stored object does not fit its model.

    Attributes:
        problems: For each field that is wrong, its path and what is wrong with it.
        summary: The problems as one line of text.
    """

    def __init__(self, subject: str, problems: list[tuple[str, str]]) -> None:
        self.problems = problems
        self.summary = "; ".join(f"{path}: {problem}" if path else problem for path, problem in problems)
        super().__init__(f"{subject} does not fit its model: {self.summary}")


def problems_in(error: ValidationError) -> list[tuple[str, str]]:
    """Each failing field's path and message, without the value, which may be a secret."""
    return [
        (
            "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in item["loc"]).lstrip("."),
            item["msg"].removeprefix("Value error, "),
        )
        for item in error.errors()
    ]


def text_of(error: BaseException) -> str:
    """The text of someone else's exception, whose `__str__` may itself fail."""
    try:
        return str(error)
    except BaseException:
        return f"<the text of this {type(error).__name__} cannot be shown>"


def drop_tracebacks(error: BaseException) -> None:
    """Let go of the frames, and so of all their locals, that an error and its causes hold.

    They form cycles, so without this they would stay until the next full garbage collection.
    """
    pending, seen = [error], set()
    while pending:
        current = pending.pop()
        if id(current) not in seen:
            seen.add(id(current))
            BaseException.with_traceback(current, None)
            members = current.exceptions if isinstance(current, BaseExceptionGroup) else ()
            pending += [e for e in (current.__cause__, current.__context__, *members) if e is not None]
