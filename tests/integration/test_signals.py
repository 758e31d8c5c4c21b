"""A signal ends a command in order, whichever of its tasks is running at that moment."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.process import BIN, ROOT

GREETER, SAMPLE = ROOT / "examples/greeter.py", ROOT / "examples/greeting.yaml"

# The screen is told of the start by a task other than the main one.
DEV_THAT_IS_SIGNALLED = """
import signal, sys
from kopfstand.cli.dev.command import Screen, dev

def say(self, text):
    for _ in range(int(sys.argv[2])):
        signal.raise_signal(int(sys.argv[1]))

Screen.say = say
dev(sys.argv[3:])
"""


# A terminal that closes and its shell each send a SIGHUP.
@pytest.mark.parametrize(("number", "times"), [(signal.SIGTERM, 1), (signal.SIGHUP, 2)])
async def test_dev_ends_on_a_signal_in_one_of_its_tasks(spawn, number, times):
    command = [sys.executable, "-c", DEV_THAT_IS_SIGNALLED, str(number), str(times), GREETER, SAMPLE]
    dev = spawn(command, os.environ)
    code, log = await dev.exit_code(), dev.log
    assert code == 128 + number and "Traceback" not in log and "is closed" not in log, log
    assert not Path(log.splitlines()[0]).exists()


@pytest.mark.parametrize(
    "in_handler",
    [
        "signal.raise_signal(signal.SIGTERM)",
        "signal.raise_signal(signal.SIGTERM); time.sleep(1.5); signal.raise_signal(signal.SIGTERM); "
        "time.sleep(600)",
    ],
    ids=["once", "again while the loop is blocked"],
)
async def test_verify_does_not_take_a_signal_for_a_fault_of_the_handler(spawn, tmp_path, in_handler):
    source = GREETER.read_text().replace("    text = f", f"    {in_handler}\n    text = f")
    (path := tmp_path / "greeter.py").write_text(f"import signal, time\n{source}")
    verify = spawn([BIN / "kopfstand", "verify", path, SAMPLE], os.environ)
    code, log = await verify.exit_code(), verify.log
    assert code == 128 + signal.SIGTERM and "Traceback" not in log, log
