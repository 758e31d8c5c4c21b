"""What admission has made of a child that we wrote.

A webhook may remove or reorder what we state. The child then looks as if someone had edited it, but writing
it again would change nothing, or would only let the webhook stamp it anew. The server can tell the two apart:
if a dry run of our apply falls short of the intent in just the way that the stored child does, no write can
help. The *outline* of a child is that way. Like `covers`, it leaves out values, since whoever changes one
takes it from us.
"""

from collections.abc import Hashable
from typing import Any

from kopfstand.decide.objects.intent import Child, ownable
from kopfstand.model.fields import ItemIndex
from kopfstand.model.json import Json, canonical


def outline_of(child: Child, live: Json, owned: Json) -> int:
    """A hash of which stated fields and items an object has, in which order, and which of them we own."""
    return hash((child.digest, _outline(ownable(child.required or child.body), live, owned, child.is_custom)))


def owns_all(intent: Any, node: Json | None) -> bool:
    """Whether a field set has each field and item of an intent, whatever became of their values."""
    if node is None:
        return intent in (None, [], {})
    if node and isinstance(intent, dict):
        return all(owns_all(value, node.get(f"f:{name}")) for name, value in intent.items())
    if node and isinstance(intent, list):
        steps = ItemIndex(node).steps_for(intent)
        return all(owns_all(item, node.get(step or "")) for item, step in zip(intent, steps, strict=True))
    return True


def _outline(intent: Any, live: Any, node: Json | None, is_custom: bool) -> Hashable:
    if node is None:
        return "not ours", bool(live)
    if node and isinstance(intent, dict):
        live = live if isinstance(live, dict) else {}
        return tuple(
            _outline(value, live.get(name), node.get(f"f:{name}"), is_custom)
            for name, value in intent.items()
        )
    if node and isinstance(intent, list):
        index = ItemIndex(node)
        steps = index.steps_for(intent)
        stated = dict(zip(steps, intent, strict=True))
        stored = ((index.step_for(item), item) for item in (live if isinstance(live, list) else ()))
        below = [
            (step, _outline(stated[step], item, node[step], is_custom))
            for step, item in stored
            if step and step in stated
        ]
        return *steps, *below
    if is_custom and isinstance(intent, dict):
        return canonical(live)
    return not isinstance(intent, dict | list) or bool(live)
