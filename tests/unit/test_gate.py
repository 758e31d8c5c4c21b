"""The gate, on every combination of its inputs."""

import itertools
import re

import pytest

from kopfstand.decide import gate
from kopfstand.decide.gate import Action, Candidate, Knowledge, Motive
from tests.support.process import ROOT

FACTS = (
    "is_ours",
    "is_leaving",
    "is_stated",
    "is_kept",
    "is_orphan",
    "data",
    "intent_changed",
    "is_immutable",
    "goes",
    "doubt",
)


def every(names):
    for values in itertools.product((False, True), repeat=len(names)):
        texts = {"data": "it is precious", "gap": "a watch is down", "doubt": "it is restored"}
        yield {n: (texts[n] if v else None) if n in texts else v for n, v in zip(names, values, strict=True)}


CASES = list(
    itertools.product(
        # What is not ours, or is leaving, stays whatever else is true, so one case of each will do.
        [Candidate("uid", "Thing", **facts) for facts in every(FACTS[2:])]
        + [Candidate("uid", "Thing", is_ours=False), Candidate("uid", "Thing", is_leaving=True)]
        + [
            Candidate("uid", "Thing", needed_by="a Deployment", **facts)
            for facts in every(["is_kept", "data"])
        ],
        Motive,
        [Knowledge(**known) for known in every(Knowledge._fields)],
    )
)


def expected(child, motive, known):
    """The manual's rules, written out motive by motive."""
    is_protected = known.protect_data and child.data and not known.has_consent
    left_out = not (child.is_stated or child.is_kept or child.is_orphan)
    is_called_for, is_held = {
        Motive.PRUNE: (left_out, is_protected),
        Motive.LET_GO: (left_out, (is_protected or known.is_paused) and not known.has_consent),
        Motive.RECREATE: (child.intent_changed and child.is_immutable and not child.is_orphan, is_protected),
        Motive.REPLACE: (not (child.is_stated or child.is_orphan), is_protected),
        Motive.ASKED: (not child.is_stated, False),
        Motive.OWNER_DELETED: (
            not (child.is_stated or child.is_orphan or known.is_orphaning),
            is_protected and not (child.goes and known.is_judged),
        ),
    }[motive]
    if motive is Motive.PRUNE and child.is_orphan and is_protected and not (child.is_stated or known.gap):
        return Action.KEEP, not child.is_kept
    if not child.is_ours or child.is_leaving or not is_called_for:
        return Action.KEEP, False
    if known.gap:
        return Action.WAIT, False
    if is_held or child.doubt:
        return Action.KEEP, not child.is_kept
    if child.needed_by and motive is Motive.PRUNE:
        return Action.KEEP, False
    return Action.WAIT if known.owner_changed else Action.DELETE, False


def mistakes():
    for case in CASES:
        decision = gate.decide(*case)
        has_reason = bool(decision.reason) != (decision.action is Action.DELETE)
        if (decision.action, decision.is_held) != expected(*case) or not has_reason:
            yield case


def test_every_combination_is_decided_as_the_manual_says():
    assert next(mistakes(), None) is None


@pytest.mark.parametrize(
    "rule", [each for each in gate.RULES if each.name != "orphaned data"], ids=lambda rule: rule.name
)
def test_without_any_one_rule_something_is_wrongly_deleted(monkeypatch, rule):
    monkeypatch.setattr(gate, "RULES", [other for other in gate.RULES if other is not rule])
    assert any(gate.decide(*case).action is Action.DELETE for case in mistakes())


def test_a_reason_is_text_and_no_template():
    decision = gate.decide(Candidate("uid", "{x}"), Motive.PRUNE, Knowledge(gap="{data} {0}"))
    assert decision.reason == "{data} {0}"


def test_the_runtime_builds_no_delete_request_of_its_own():
    source = ROOT / "operator" / "kopfstand"
    sending = re.compile(r'Request\(\s*"DELETE"|client\w*(\(\w+\))?\.delete\(')
    senders = {
        str(path.relative_to(source)) for path in source.rglob("*.py") if sending.search(path.read_text())
    }
    assert {path for path in senders if not path.startswith("testing/")} == {
        "client/client.py",
        "client/deleting.py",
    }


def test_only_what_carries_out_the_gates_decisions_asks_for_a_deletion():
    source = ROOT / "operator" / "kopfstand"
    deleting = {path.name for path in source.rglob("*.py") if "effects.delete(" in path.read_text()}
    # The copy of the record is no child, and is deleted only when it lists nothing.
    assert deleting == {"stored.py", "copies.py"}


def test_no_part_of_a_pass_asks_whether_it_runs_under_plan_or_call():
    source = ROOT / "operator" / "kopfstand"
    parts = [
        path
        for name in ("decide", "pass_state", "children", "workflows", "reconcile")
        for path in (source / name).rglob("*.py")
    ]
    asking = [
        line.strip()
        for path in parts
        for line in path.read_text().splitlines()
        if re.search(r"effects\.dry_run|DryRun|Given", line)
    ]
    # This is `ctx.dry_run`, which hands the answer to the handler.
    assert asking == ["return self._scene.effects.dry_run"]
