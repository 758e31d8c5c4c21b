"""Election, membership and balancing, through seeded histories of faults on virtual time."""

import logging
import math

import pytest

from kopfstand.leases.election import Election
from kopfstand.leases.roster import Roster
from kopfstand.leases.tenure import Tenure
from tests.simulation.fleet import Fleet, simulate


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.CRITICAL, "kopfstand")


@pytest.fixture
def calm():
    """Makes a fleet that has settled."""
    fleets = []

    def make(replicas, shards):
        fleets.append(fleet := Fleet(1, replicas, shards))
        fleet.drift, fleet.time_to_unwind = 0, lambda: 0
        for _ in range(replicas):
            fleet.start()
        fleet.settle()
        return fleet

    yield make
    for fleet in fleets:
        fleet.timeline.close()


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_no_shard_has_two_holders_and_each_is_served_again_and_shares_become_even(first):
    for seed in range(first, first + 50):
        assert simulate(seed)


def test_a_seed_always_gives_the_same_history():
    assert [simulate(seed) for seed in range(1, 6)] == [simulate(seed) for seed in range(1, 6)]


@pytest.mark.parametrize(
    ("cls", "name", "replacement", "failure"),
    [
        (Tenure, "fence", lambda self, request, send: send(request), "writes in shard"),
        (Election, "_is_held_by_another", lambda self: False, "starts in shard"),
        (Roster, "expiry_of", lambda self, name: self._seen[name] + 5, "starts in shard"),
        (Roster, "expiry_of", lambda self, name: math.inf, "not every shard is served"),
    ],
    ids=["no fence", "no wait for a leader", "a short wait for a member", "an endless wait for a member"],
)
def test_the_simulation_finds_a_missing_safeguard_and_names_its_seed(
    monkeypatch, cls, name, replacement, failure
):
    monkeypatch.setattr(cls, name, replacement)
    with pytest.raises(AssertionError, match=rf"Seed \d+ fails.*{failure}"):
        for seed in range(1, 300):
            simulate(seed)


@pytest.mark.parametrize(("replicas", "shards"), [(2, 4), (2, 128), (16, 128)])
def test_idle_requests_grow_with_replicas_and_not_with_shards(calm, replicas, shards):
    fleet = calm(replicas, shards)
    fleet.timeline.run(120)
    before = fleet.server.requests
    fleet.timeline.run(600)
    assert (fleet.server.requests - before) / 600 < 2.5 * replicas


@pytest.mark.parametrize(("how", "within"), [("crash", 19.5), ("stop", 6)])
def test_long_claims_do_not_delay_a_takeover(calm, how, within):
    fleet = calm(3, 128)
    fleet.timeline.run(100)
    getattr(fleet.living[0], how)()
    assert fleet.settle() <= within


def test_deleting_every_lease_does_not_let_two_replicas_work_in_one_shard(calm):
    fleet = calm(3, 12)
    fleet.living[0].connection.lost = 1
    fleet.server.leases.clear()
    fleet.timeline.run(60)
    fleet.living[0].connection.heal()
    assert fleet.settle()
