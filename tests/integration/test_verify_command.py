"""`kopfstand verify --command`, on a few operators of the corpus. `make corpus` has all of them."""

import json
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.corpus.run import BUGS, NOTES, SOUND, verified
from tests.support.effort import one_quick
from tests.support.process import BIN, ROOT
from tests.support.workloads import workload

QUICK = "--wait=5"


def told(report):
    """A report as text, since pytest cuts any other message short."""
    return json.dumps(report, indent=2)


@pytest.mark.parametrize(
    ("name", "run"),
    one_quick(
        ("kopf regenerates", "crash-1"),
        ("shell marks", "crash:PATCH:Note/memo:status:2.1"),
        ("kopf trusts", "stale-2"),
    ),
)
def test_a_planted_bug_is_found_and_named_by_what_is_written(name, run):
    operator, words = BUGS[name]
    code, report = verified(operator, f"--only={run}", QUICK)
    assert code == 1 and re.search(words, report["finding"]), told(report)
    assert report["failed"] in (run, "crash:POST:Secret/memo:1.1") and report["failed"] in report["replay"]


@pytest.mark.thorough
def test_a_sound_operator_with_a_timer_and_a_finalizer_is_not_accused():
    code, report = verified(SOUND["kopf that cleans up"], "--only=crash-delete-1")
    assert (code, report["explored"]) == (0, ["crash-delete-1"]), told(report)


@pytest.mark.thorough
def test_an_operator_on_client_go_is_served(tmp_path):
    sample = workload("ReplicaSet", replicas=2) | {"metadata": {"name": "web"}}
    (tmp_path / "sample.json").write_text(json.dumps(sample))
    flags = "--controllers=replicaset --bind-address=127.0.0.1 --secure-port=0"
    flags += " --feature-gates=WatchListClient=true"
    words = [
        f'--command=kube-controller-manager --kubeconfig="$KUBECONFIG" {flags}',
        tmp_path / "sample.json",
    ]
    code, report = verified(("", words), "--only=crash:POST:Pod/*:1.1")
    assert (code, len(report["explored"])) == (0, 1), told(report)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("echo It is broken; exit 3", "It is broken"),
        pytest.param("echo Idle; sleep 100", "Idle", marks=pytest.mark.thorough),
        ("while :; do kubectl get notes; sleep 1; done", "changed nothing"),
    ],
)
def test_a_command_that_does_nothing_is_no_pass(command, words):
    code, report = verified(("", [f"--command={command}", *NOTES]), "--wait=3", "--quiet=1")
    assert code == 2 and words in report["problem"], told(report)


@pytest.mark.parametrize("number", one_quick(signal.SIGINT, signal.SIGTERM))
def test_an_interruption_ends_every_process_that_was_started(tmp_path, number):
    pids = tmp_path / "pids"
    command = f"setsid sleep 300 & echo $! $$ >{pids}.new; mv {pids}.new {pids}; sleep 300"
    with subprocess.Popen([BIN / "kopfstand", "verify", f"--command={command}", *NOTES], cwd=ROOT) as process:
        while not pids.exists():
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(number)
        assert process.wait(30) != 0
    states = [Path(f"/proc/{pid}/stat") for pid in pids.read_text().split()]
    assert all(not state.exists() or state.read_text().split()[2] == "Z" for state in states)
