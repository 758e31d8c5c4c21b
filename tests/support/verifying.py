"""Making the first runs of `verify`, however slow the machine is."""

import pytest


async def verify_first(count, box, app, *steps, budget):
    """Make at least `count` runs. Those that the budget leaves out are made one by one, at more cost."""
    with pytest.warns(UserWarning, match="No finding"):
        result = await box.verify(app, *steps, budget=budget)
    made = [*result.explored]
    for name in result.unexplored[: max(0, count - len(made))]:
        made += (await box.verify(app, *steps, only=name)).explored
    assert len(made) >= count and not result.remark
