"""The server's refusals, without the values that they quote.

A refusal repeats the value that it objects to, and that can be a whole pod template with its passwords.
Two things are done about it. The quoted value is cut out of each cause, by the server's fixed phrasing.
Then any text of the refused object that still shows is masked, since a policy's message can hold anything.
Names of fields and keys of list items remain, as they are what a reader needs.
"""

import base64
import binascii
import functools
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, TypeVar

from kopfstand.client.errors import ApiError, is_by_admission
from kopfstand.model.json import Json

E = TypeVar("E", bound=ApiError)

_MASK = "<withheld>"
# Anything shorter is no secret, and masking it would only garble the words around it.
_SHORTEST = 4
_MOST_CAUSES, _LONGEST_TEXT = 10, 600
_QUOTING = re.compile("(Invalid value|Unsupported value|Duplicate value|Not found|Too many): ")
_TYPED_PATCH = re.compile(r"failed to create typed patch object \([^)]*\): (?:errors:)?")
_ESCALATION = "is attempting to grant RBAC permissions not currently held:"
# In a built-in kind these fields hold the server's own words, like "Always" and "watch".
_VOCABULARY = re.compile(
    r"type|kind|apiVersion|apiGroups?|resources|verbs|protocol|operator|effect|scheme|\w+(Policy|Modes?|Type)"
)
_FREE_FORM = "data", "stringData", "binaryData", "annotations", "labels", "parameters"
# How the server names an item of a keyed list, like `[port=80,protocol="TCP"]`.
_ITEM_KEY = re.compile(r'(\[(?:\w+=(?:"[^"]*"|\d+),?)+\])')


def redacted(error: E, subject: str, *objects: Json) -> E:
    """An error of the same class that says why `subject` was refused, without any value of `objects`."""
    values = sorted({text for obj in objects for text in _texts_of(obj)}, key=len, reverse=True)
    # In a policy's words, what looks like a key may be anything.
    masked = functools.partial(_masked, values=values, spares_keys=not is_by_admission(error))
    causes = [
        {**cause, "message": masked(without_value(cause.get("message", "")))}
        for cause in error.details.get("causes", ())
    ]
    if any(map(_field_of, causes)):
        lines = [": ".join(filter(None, (_field_of(cause), cause["message"]))) for cause in causes]
    else:
        lines = [masked(without_value(_headline(str(error))))]
    text = "; ".join(list(dict.fromkeys(lines))[:_MOST_CAUSES])
    if _ESCALATION in str(error):
        text = _rights_lacking(str(error).partition(_ESCALATION)[2])
    details = {**error.details, "causes": causes} if causes else error.details
    safe = type(error)(
        f"the server refused {subject}: {text}",
        code=error.code,
        details=details,
        retry_after=error.retry_after,
    )
    safe._is_redacted, safe._is_by_admission = True, is_by_admission(error)
    return safe


def _rights_lacking(listed: str) -> str:
    """The advice for a refusal to grant rights, which the server has `listed` like `{Verbs:["get"], ...}`."""
    calls = []
    for rule in re.findall(r"\{(.*?)\}", listed):
        parts = {name: re.findall('"(.*?)"', values) for name, values in re.findall(r"(\w+):\[(.*?)\]", rule)}
        for group, resource in itertools.product(parts.get("APIGroups", ()), parts.get("Resources", ())):
            plural, _, subresource = resource.partition("/")
            words = [f"{plural}.{group}".rstrip("."), *parts.get("Verbs", ())]
            options = {"subresource": subresource, "names": parts.get("ResourceNames")}
            arguments = [
                *map(repr, words),
                *(f"{name}={value!r}" for name, value in options.items() if value),
            ]
            calls.append(f"app.allow({', '.join(arguments)})")
    lacking = "; ".join(calls[:_MOST_CAUSES]) or " ".join(listed.split())[:_LONGEST_TEXT]
    return f"the operator cannot grant rights that it lacks itself, so add {lacking}"


def is_redacted(error: BaseException) -> bool:
    """Whether an error came from `redacted`."""
    return isinstance(error, ApiError) and error._is_redacted


def _field_of(cause: Json) -> str:
    return "" if cause.get("field") in (None, "<nil>") else str(cause["field"])


def _headline(message: str) -> str:
    """A refusal's own words, without what we or the server put before them, and without a Go value."""
    message = re.sub(
        r'^the server refused [^:]*: |^\S+ "[^"]*" is (invalid|forbidden): (<nil>: )?', "", message
    )
    return " ".join(re.sub(", got .*", "", _TYPED_PATCH.sub("", message)).split())


def without_value(message: str) -> str:
    """One cause of a refusal, without the value that it quotes."""
    if not (quoting := _QUOTING.search(message)):
        # The refusal of a change to a Pod goes on with a diff.
        return message.partition("\n")[0]
    rest = message[quoting.end() :]
    try:
        detail = rest[json.JSONDecoder().raw_decode(rest)[1] :]
    except ValueError:
        # Older servers print a Go value, which ends at its last brace.
        detail = rest[rest.rindex("}") + 1 :] if "}" in rest else "".join(rest.partition(": ")[1:])
    # The comma keeps a second redaction from taking the explanation for a value.
    detail = detail.partition("\n")[0].removeprefix(": ")
    return message[: quoting.end(1)] + (f", {detail}" if detail else "")


def _masked(text: str, values: list[str], spares_keys: bool) -> str:
    def mask(piece: str) -> str:
        for value in values:
            if value in piece:
                pattern = re.escape(value)
                if len(value) < 8:  # So short a value may be part of another word.
                    pattern = rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])"
                piece = re.sub(pattern, _MASK, piece)
        return piece

    # The odd pieces are the keys of list items.
    pieces = _ITEM_KEY.split(text) if spares_keys else [text]
    return "".join(piece if at % 2 else mask(piece) for at, piece in enumerate(pieces))[:_LONGEST_TEXT]


def _texts_of(obj: Json) -> Iterator[str]:
    """Each value of an object that could be a secret, in each form in which a message might quote it."""
    metadata = obj.get("metadata") or {}
    content = {
        key: value for key, value in obj.items() if key not in ("apiVersion", "kind", "metadata", "status")
    }
    group = obj.get("apiVersion", "custom.kind/").rpartition("/")[0]
    is_builtin = "." not in group or group.endswith(".k8s.io")
    texts = [*_leaves(content, is_builtin), *_leaves(metadata.get("annotations"))]
    if obj.get("kind") == "Secret":
        texts += [*filter(None, map(_decoded, _leaves(obj.get("data"))))]
    for text in texts:
        if text not in (metadata.get("name"), metadata.get("namespace")):
            forms = (
                text,
                json.dumps(text, ensure_ascii=False)[1:-1],
                *text.splitlines(),
                " ".join(text.split()),
            )
            yield from (form for form in forms if len(form) >= _SHORTEST)


def _leaves(value: Any, skips_vocabulary: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            if not (skips_vocabulary and _VOCABULARY.fullmatch(name)):
                yield from _leaves(item, skips_vocabulary and name not in _FREE_FORM)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, skips_vocabulary)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _decoded(data: str) -> str:
    try:
        return base64.b64decode(data).decode(errors="replace")
    except (binascii.Error, ValueError):
        return ""


_SORTS = {
    "Forbidden": "refuses our credentials or their rights",
    "NotFound": "lacks the object, or its namespace",
    "NoSuchKind": "lacks the kind",
    "Unavailable": "cannot be reached, or does not answer in time",
    "TooMuch": "sends more than the operator takes from another cluster",
    "Invalid": "calls the object invalid",
}


def withheld(error: E, server: str) -> E:
    """An error of the same class that quotes nothing of the answer of a `server` that we do not trust."""
    sort = _SORTS.get(type(error).__name__, "refuses the request")
    code = error.code if isinstance(error.code, int) else 0
    status = f" (HTTP {code})" if code else ""
    safe = type(error)(f"{server} {sort}{status}. The operator's log has more.", code=code)
    safe._is_redacted = safe._is_withheld = True
    return safe
