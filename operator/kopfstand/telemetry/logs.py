"""Log lines about one object."""

import logging
from collections.abc import Mapping
from typing import Any

from kopfstand.model.kinds import Kind
from kopfstand.model.snapshot import Snapshot
from kopfstand.telemetry.events import reference_to

_LOGGER = logging.getLogger("kopfstand.objects")
# A line break in a user's text must not start what looks like another log line.
_ONE_LINE = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160), 0x2028, 0x2029)}


def is_verbose() -> bool:
    """Whether debug lines about objects are shown, as under `kopf run --verbose`."""
    return _LOGGER.isEnabledFor(logging.DEBUG)


def on_one_line(text: str) -> str:
    """Someone's text with its line breaks and other control characters escaped."""
    return text.translate(_ONE_LINE)


class ObjectLog(logging.LoggerAdapter[logging.Logger]):
    """A logger whose lines name the object, the field manager and the generation.

    kopf's formatters turn `k8s_ref` into the prefix of a text line, or the `object` of a JSON one.
    """

    def __init__(self, kind: Kind, obj: Snapshot, field_manager: str) -> None:
        self._context = {
            "k8s_ref": reference_to(kind, obj.key, obj.uid),
            "manager": field_manager,
            "generation": obj.generation,
        }
        super().__init__(_LOGGER, self._context)

    def log(self, level: int, msg: object, *args: Any, **kwargs: Any) -> None:
        """Write one line, with any line break in the message escaped."""
        if self.isEnabledFor(level):
            # As in the logging module, a lone mapping fills placeholders like `%(name)s`.
            is_mapping = len(args) == 1 and isinstance(args[0], Mapping) and args[0]
            values = args[0] if is_mapping else args
            try:
                text = on_one_line(str(msg) % values if values else str(msg))
            except (TypeError, ValueError, KeyError) as error:
                # As in the logging module, a faulty line does not fail the code that has logged it.
                text = on_one_line(f"{msg} (its arguments do not fit: {error})")
            kwargs["extra"] = {**self._context, **(kwargs.get("extra") or {})}
            context = self._context["manager"], self._context["generation"]
            self.logger.log(level, "%s (manager=%s generation=%s)", text, *context, **kwargs)
