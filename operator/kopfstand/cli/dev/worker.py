"""The process of one version of the author's code.

It is started before the save, so that the libraries are imported already. Then it takes one step for each
line on its socket, and answers with a line of JSON. The first step loads the code. The second installs what
the code declares, after which the process becomes `kopf run`.
"""

import asyncio
import json
import os
import runpy
import signal
import socket
import sys
import threading
import traceback
from pathlib import Path
from typing import NamedTuple, TextIO

from kopfstand.cli.loading import Loaded, load_source
from kopfstand.cli.samples import objects_in
from kopfstand.client.client import Client
from kopfstand.client.errors import ApiError
from kopfstand.declarations.namespaces import Namespaces
from kopfstand.manifests.crd.definition import crds_of
from kopfstand.manifests.rbac import grants_for_kopf, kind_defined_by, makes_workloads
from kopfstand.model.errors import UsageError
from kopfstand.model.json import Json
from kopfstand.testing.install import converting_at, install_account, install_crds, replace_webhooks
from kopfstand.testing.staging import crds_among

HOME = "default"


class Task(NamedTuple):
    """What to load, the administrator's kubeconfig, and where the operator serves its webhooks."""

    files: list[str]
    modules: list[str]
    samples: list[str]
    kubeconfig: str
    webhook_port: int
    certificate: str


def main(channel: TextIO, task: Task) -> None:
    """Take the steps as they are asked for."""

    def answer(**fields: object) -> None:
        print(json.dumps(fields), file=channel, flush=True)

    if not channel.readline():
        return
    # Python would take stale bytecode for an edit that is made within a second and keeps the file's size.
    sys.dont_write_bytecode = True
    sys.path.append(str(Path.cwd()))
    try:
        loaded = load_source(task.files, task.modules)
        crds = crds_of(loaded.classes, [loaded.operator()])
        own = _crds_in(task.samples) if loaded.operator().kopf_status is not None else []
        own_kinds = [*map(kind_defined_by, own)]
        loaded.operator().grants += grants_for_kopf(own_kinds)
        answer(
            kinds=[*own_kinds, *(handler.kind for handler in loaded.operator().handlers)],
            makes_workloads=makes_workloads(loaded.operator()),
        )
        if not channel.readline():
            return
        asyncio.run(_install(loaded, crds, own, task))
    except Exception as error:
        answer(error=_told(error))
        return
    answer()
    threading.Thread(target=_end_with_parent, args=[channel], daemon=True).start()
    sys.argv = ["kopf", "run", "--standalone", "--all-namespaces"]
    runpy.run_module("kopf", run_name="__main__")


def _crds_in(samples: list[str]) -> list[Json]:
    """Those of a plain kopf operator, which `generate` takes with `--own-crd`."""
    return crds_among([objects_in(Path(each)) for each in samples])


async def _install(loaded: Loaded, crds: list[Json], own: list[Json], task: Task) -> None:
    """Put in place what the chart would, and give this process the operator's own account."""
    operator, certificate = loaded.operator(), Path(task.certificate)
    async with Client(task.kubeconfig) as client:
        await install_crds(
            client, [*own, *(converting_at(crd, task.webhook_port, certificate) for crd in crds)]
        )
        await replace_webhooks(client, operator, task.webhook_port, certificate)
        token, _ = await install_account(
            client, operator, HOME, Namespaces.of([], operator.settings.namespace_selector)
        )
    kubeconfig = json.loads(Path(task.kubeconfig).read_text())
    kubeconfig["users"][0]["user"] = {"token": token}
    Path(os.environ["KUBECONFIG"]).write_text(json.dumps(kubeconfig))


def _told(error: Exception) -> str:
    """An error, with the part of its traceback that is the author's."""
    report = traceback.TracebackException.from_exception(error)
    ours = f"{Path(__file__).parents[2]}{os.sep}", "<frozen", str(Path(asyncio.__file__).parent)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    if isinstance(error, UsageError | ApiError) and not report.stack:
        return str(error)
    return "".join(report.format()).rstrip()


def _end_with_parent(channel: TextIO) -> None:
    channel.read()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])).makefile("rw"), Task(*json.loads(sys.argv[2])))
