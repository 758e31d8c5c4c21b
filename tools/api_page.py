"""`make docs`: write docs/api.md from the docstrings of the public names."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import kopfstand
import kopfstand.testing

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
HEAD = """\
<!-- `make docs` writes this page from the docstrings. Edit those. -->

# API

These names keep working in every later release, and anything else is private. The test kit's names are
imported from `kopfstand.testing`, and all others from `kopfstand`. [Concepts](concepts.md) defines the words
that are used here.

A duration is a number of seconds or a `timedelta`. The examples build on the [README's](../README.md)
greeter. In them, `greeting` is one of its objects, `ctx` is the context of its pass, and `client` is an open
`Client`.
"""
# Every public name is in one of these, which a test checks.
SECTIONS = {
    "Declaring an operator": "Operator Predecessor Only Index Lifespan Settings",
    "Inside a handler": "Context checksum NotReady Stalled Paused ChildNotOwned BackgroundContext Admission",
    "Children elsewhere": "Anywhere Remote RemoteCluster",
    "Workflows": "Run StepFailed",
    "Things outside Kubernetes": "External ExternalContext",
    "Models": "Resource Model Status Condition ObjectMeta to_dict from_dict merge_patch",
    "Markers": "Column Rule Immutable ListMap SharedList Atomic",
    "Client and status reporter": "Client ExecResult WatchEvent Scale ApiResource Subresource StatusReporter "
    "field_owners FieldOwner",
    "Errors": "UsageError InvalidObject LoginError ApiError NotFound AlreadyExists Conflict "
    "FieldConflict Invalid Forbidden EvictionRefused Expired NoSuchKind NoSuchSubresource Unavailable",
    "Test kit": "call Result Sandbox Verification assert_round_trips until Cluster ControlPlane",
}
# The framework makes these, so their constructors are not shown.
GIVEN = {
    "Admission",
    "BackgroundContext",
    "Context",
    "ExternalContext",
    "Index",
    "Lifespan",
    "RemoteCluster",
    "Result",
    "Run",
    "Sandbox",
    "Verification",
}
_PART = re.compile(r"^(Args|Attributes|Raises|Example):\n", re.MULTILINE)


class Entry(NamedTuple):
    """One public name, like "Context.apply", and the class, function or property behind it."""

    name: str
    value: Any

    @property
    def parts(self) -> dict[str, str]:
        """Its own docstring by section. The text before the first section is under ""."""
        text, *rest = _PART.split(inspect.cleandoc(self.value.__doc__ or ""))
        return {"": text.strip()} | {
            title: textwrap.dedent(body).strip() for title, body in zip(rest[::2], rest[1::2], strict=True)
        }


def entries(names: str) -> Iterator[Entry]:
    """Each of the names, followed by its public methods and properties."""
    for name in names.split():
        value = getattr(kopfstand if name in kopfstand.__all__ else kopfstand.testing, name)
        yield Entry(name, value)
        for member, function in vars(value).items() if inspect.isclass(value) else ():
            function = function.__func__ if isinstance(function, classmethod) else function
            is_code = inspect.isfunction(function) or isinstance(function, property)
            if is_code and not member.startswith(("_", "model_")):
                yield Entry(f"{name}.{member}", function)


def _signature(entry: Entry) -> str | None:
    """How it is called, without types. It is None for what users do not call."""
    function = entry.value
    if inspect.isclass(function):
        is_made = any(
            "__init__" in vars(base) and base.__module__.startswith("kopfstand") for base in function.__mro__
        )
        is_result = "Attributes" in entry.parts and "Example" not in entry.parts and entry.name != "Cluster"
        if not is_made or is_result or entry.name in GIVEN or hasattr(function, "model_fields"):
            return None
        if issubclass(function, kopfstand.ApiError):
            return None
        function = function.__init__
    elif isinstance(function, property):
        return None
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
    ]
    text = re.sub(r"<function .*?>(?=[,)])", "...", str(inspect.Signature(parameters)))
    return "await " * inspect.iscoroutinefunction(function) + entry.name.rpartition(".")[2] + text


def _rendered(entry: Entry) -> Iterator[str]:
    yield f"{'####' if '.' in entry.name else '###'} `{entry.name}`"
    if signature := _signature(entry):
        yield f"`{signature}`"
    for title, text in entry.parts.items():
        if not title:
            yield text
        elif title == "Example":
            yield f"```python\n{text}\n```"
        else:
            rows = (" ".join(row.split()).split(": ", 1) for row in re.split(r"\n(?=\S)", text))
            heading = {"Args": "Argument", "Attributes": "Attribute"}.get(title, title)
            yield "\n".join(
                [f"| {heading} | |", "|---|---|", *(f"| `{name}` | {what} |" for name, what in rows)]
            )
    if entry.value is kopfstand.Settings:
        yield "[Settings](settings.md) lists them all."


def page() -> str:
    """The text of docs/api.md."""
    contents = " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in SECTIONS)
    paragraphs = [HEAD.strip(), contents]
    for title, names in SECTIONS.items():
        paragraphs += [f"## {title}", *(text for entry in entries(names) for text in _rendered(entry))]
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
