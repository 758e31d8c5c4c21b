"""How long `kopfstand verify --command` waits for a process to start, and to go quiet."""

import asyncio
from types import SimpleNamespace

import pytest

from kopfstand.model.errors import UsageError
from kopfstand.model.kinds import SECRET, Key
from kopfstand.testing.verification import command
from kopfstand.testing.verification.driver import LONGEST_STEP, Restless, View
from kopfstand.testing.verification.world import Identity
from tests.support.virtual_time import on_virtual_time


def now():
    return asyncio.get_running_loop().time()


class Run:
    """Plays the proxy and the trial, around a process whose first request comes after `start_takes`."""

    longest_step = LONGEST_STEP

    def __init__(self, folder, start_takes, wait, crashes=0, **other_waits):
        self.start_takes, self.crashes = start_takes, crashes
        self.kinds_used, self.leases, self.last_new = set(), set(), 0.0
        self.tap = SimpleNamespace(crashed=asyncio.Event(), in_flight=set(), last_news=0.0)
        environment = {"KUBECONFIG": str(folder / "kubeconfig")}
        waits = command.Waits(wait=wait, **other_waits)
        self.driver = command.Command("operator", waits, [], None, self, environment)

    def expect(self, tap, view):
        self.kinds_used = set()
        asyncio.get_running_loop().call_later(self.start_takes, self.kinds_used.add, SECRET.resource)

    async def start(self):
        await self.driver.start(self.tap, Identity(SECRET, Key("default", "sample")), View())

    async def settle(self, expected=None):
        await self.driver.settle(self.tap, self, expected, is_patient=True)

    async def revive(self):
        if not self.crashes:
            return False
        self.crashes -= 1
        await self.start()
        return True

    async def stand_in(self):
        return False


@pytest.fixture(autouse=True)
def no_real_process_or_clock(monkeypatch):
    def server(words, log, environment):
        log.touch()
        return SimpleNamespace(exited=False)

    monkeypatch.setattr(command, "Server", server)
    monkeypatch.setattr(command, "time", SimpleNamespace(monotonic=now))


@pytest.mark.parametrize(("start_takes", "wait"), [(20, 5), (50, 65), (200, 240)])
def test_a_slow_start_is_waited_for_and_a_slow_restart_is_not_restless(tmp_path, start_takes, wait):
    @on_virtual_time
    async def check():
        run = Run(tmp_path, start_takes, wait, crashes=1)
        await run.start()
        await run.settle()
        assert now() == pytest.approx(2 * start_takes + command.Waits().quiet, abs=1)

    check()


@pytest.mark.parametrize(("wait", "limit"), [(5, 30), (65, 65)])
def test_a_start_that_never_ends_is_refused_with_the_limit_and_its_option(tmp_path, wait, limit):
    @on_virtual_time
    async def check():
        with pytest.raises(UsageError, match=f"within {limit} s.*--wait"):
            await Run(tmp_path, 1000, wait).start()
        assert now() == pytest.approx(limit, abs=1)

    check()


def test_a_process_that_keeps_crashing_is_restless(tmp_path):
    @on_virtual_time
    async def check():
        run = Run(tmp_path, 20, 65, crashes=100)
        await run.start()
        with pytest.raises(Restless):
            await run.settle()
        assert run.crashes == 97

    check()


@pytest.mark.parametrize(
    ("is_as_expected", "crashes", "takes"),
    [(None, 0, 2.55), (True, 0, 0.425), (None, 1, 1 + 2.55), (True, 1, 1 + 2.55)],
)
def test_a_wait_lasts_as_long_as_its_silence_and_no_longer(tmp_path, is_as_expected, crashes, takes):
    async def expected():
        return is_as_expected

    @on_virtual_time
    async def check():
        run = Run(tmp_path, 1, 65, crashes, quiet=2.55)
        await run.start()
        await asyncio.sleep(1)  # Only a process that started before the wait began counts as warm.
        began = now()
        await run.settle(expected if is_as_expected else None)
        assert takes - 1e-6 <= now() - began < takes + 0.04

    check()


@pytest.mark.parametrize(("pause", "takes"), [(0.1, 0.425), (1, 2), (2, 2.55)])
def test_the_expected_state_must_last_for_twice_the_longest_pause_that_the_operator_has_made(
    tmp_path, pause, takes
):
    async def expected():
        return True

    @on_virtual_time
    async def check():
        run = Run(tmp_path, 1, 65, quiet=2.55)
        await run.start()
        asyncio.get_running_loop().call_later(pause, lambda: setattr(run.tap, "last_news", now()))
        await run.settle()
        began = now()
        await run.settle(expected)
        assert now() - began == pytest.approx(takes, abs=0.04)

    check()


def test_an_operator_that_does_not_reach_the_expected_state_gets_the_whole_wait(tmp_path):
    async def expected():
        return False

    @on_virtual_time
    async def check():
        run = Run(tmp_path, 1, 65)
        await run.start()
        began = now()
        await run.settle(expected)
        assert 65 <= now() - began < 66

    check()
