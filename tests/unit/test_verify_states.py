"""How `verify` tells a random value that was replaced from one that was only incomplete."""

import pytest

from kopfstand.testing.verification.states import Baseline, EndState


def state(*texts):
    head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}}
    history = [head | {"data": {"text": text}} for text in texts]
    return EndState(history[-1:], None, history)


@pytest.mark.parametrize(("first", "found"), [("address: 10.0.0.8", True), ("no address yet", False)])
def test_only_a_value_of_the_same_shape_counts_as_regenerated(first, found):
    baseline = Baseline([state(f"address: 10.0.0.{number}") for number in range(3)], "default")
    assert bool(list(baseline.regenerated(state(first, "address: 10.0.0.9")))) is found
