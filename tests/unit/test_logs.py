"""`ctx.log`."""

import pytest

from kopfstand.model.kinds import CONFIG_MAP
from kopfstand.model.snapshot import Snapshot
from kopfstand.telemetry.logs import ObjectLog


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (("%(who)s left", {"who": "a\nb"}), r"a\nb left"),
        (("got %s", {"a": 1}), "got {'a': 1}"),
        (("got %s", {}), "got {}"),
        (("%s of %d", "a", 2), "a of 2"),
        (("100%",), "100%"),
        (("%s of %s", "a"), "%s of %s (its arguments do not fit: not enough arguments for format string)"),
    ],
)
def test_a_message_is_formatted_as_by_any_other_logger(caplog, arguments, text):
    ObjectLog(CONFIG_MAP, Snapshot({"metadata": {"name": "notes"}}), "keeper").warning(*arguments)
    assert caplog.messages == [f"{text} (manager=keeper generation=None)"]
