"""The decision of a roll, through seeded histories."""

import random

from kopfstand.decide.rolls import Member, standing_of


def test_a_healthy_member_is_disturbed_only_among_healthy_ones_and_each_roll_finishes():
    moves = 0
    for seed in range(2000):
        chance = random.Random(seed)
        members = {str(n): Member(str(n), is_due=chance.random() < 0.8) for n in range(chance.randint(1, 6))}
        for turn in range(60):
            for name, member in members.items():
                is_well = turn > 30 or chance.random() < 0.7
                is_in_transit = member.is_in_transit and not is_well
                is_down = not is_well and chance.random() < 0.5
                members[name] = Member(name, member.is_due, is_well, is_down, is_in_transit)
            chosen, awaited = standing_of([*members.values()])
            if chosen and not awaited:
                member, others = members[chosen], [each for each in members.values() if each.name != chosen]
                assert member.is_due and not any(each.is_in_transit for each in others), seed
                assert not member.is_healthy or all(each.is_healthy for each in others), seed
                members[chosen], moves = Member(chosen, is_in_transit=True), moves + 1
        assert standing_of([*members.values()]) == (None, None), seed
        assert not any(each.is_due for each in members.values()), seed
    assert moves > 2000


def test_an_unhealthy_member_goes_first_but_a_failing_check_does_not_take_them_all():
    well, ill = Member("well", True, True, False), Member("ill", True, False, False)
    assert standing_of([well, ill]) == ("ill", None)
    new = Member("new", False, False, False)
    assert standing_of([ill, new]) == ("ill", "new")
    assert standing_of([ill._replace(is_down=True), new]) == ("ill", None)
