"""The plain kopf peer at its best: bounded workers, a paged list, and no Events."""

import os

import kopf

import tests.benchmarks.peers.plain_kopf  # noqa: F401

if os.environ.get("BENCH_WITH") == "kopf_status":
    from kopfstand import Operator

    app = Operator("bench", kopf_status=True)


@kopf.on.startup()
def configure(settings, **_):
    # kopf opens a TLS connection for each worker that finds none free, and by default has a worker per
    # object.
    settings.queueing.worker_limit = 64
    # An idle worker keeps its place for this long, which is 5 s by default.
    settings.queueing.idle_timeout = 0.05
    settings.watching.chunk_size = 500
    settings.posting.enabled = False
    settings.scanning.disabled = True
