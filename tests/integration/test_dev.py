"""`kopfstand dev`, without a terminal."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from kopfstand import Client, Invalid
from kopfstand.testing import until
from tests.support.process import BIN, ROOT, script

SOURCE = """
from helper import WORD
from tests.support.workloads import workload

class Spec(Model):
    who: str = "you"
    # more fields

class Said(Status):
    text: str | None = None

class Note(Resource[Spec, Said], api="dev.example.com/v1"): ...

app = Operator("notes")

@app.validate(Note)
async def check(note, admission):
    if note.spec.who == "nobody":
        admission.deny("spec.who", "must be somebody")

@app.reconcile(Note, owns=["deployments.apps"])
async def reconcile(note, ctx):
    ctx.require_ready(await ctx.apply(workload()))
    return Said(text=" ".join([WORD, *map(str, note.spec.model_dump().values())]))
"""
SAMPLE = "{{apiVersion: dev.example.com/v1, kind: Note, metadata: {{name: n1}}, spec: {{who: {}}}}}"


async def test_each_save_shows_its_effect_and_a_bad_one_waits_for_the_next(spawn, tmp_path):
    (helper := tmp_path / "helper.py").write_text("WORD = 'one'")
    (sample := tmp_path / "sample.yaml").write_text(SAMPLE.format("me"))
    # The standard library has a module of this name.
    command = [BIN / "kopfstand", "dev", script(tmp_path, SOURCE, "operator.py"), sample]
    dev = spawn(command, os.environ | {"PYTHONPATH": str(ROOT)}, tmp_path)
    await dev.says("Note/default/n1: Ready (text=one me)")
    kubeconfig = Path(dev.log.splitlines()[0])

    helper.write_text("WORD = 'two'")
    await dev.says("Ready (text=two me)")
    helper.write_text("WORD = missing")
    await dev.says("NameError: name 'missing' is not defined\nThe code from before is still running.")
    async with Client(kubeconfig) as client:
        note = await client.get("notes", "n1")
        with pytest.raises(Invalid, match="must be somebody"):
            await client.patch(note, {"spec": {"who": "nobody"}})

        helper.write_text("WORD = 'three'")
        script(
            tmp_path,
            SOURCE.replace("# more fields", "size: int = 7").replace("@app.validate(Note)", ""),
            "operator.py",
        )
        await dev.says("Ready (text=three me 7)")
        sample.write_text("- nonsense")
        await dev.says("must hold Kubernetes objects")
        sample.write_text(SAMPLE.format("nobody").replace("who:", "size: 8, who:"))
        await dev.says("Ready (text=three nobody 8)")
        await client.delete(await client.get("notes", "n1"))
        await dev.says("Note/default/n1: Gone")

    def started():
        found = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                found += [path] * (bytes(kubeconfig.parent) in path.read_bytes())
        return found

    assert started() and await dev.stop(signal.SIGINT) == 0
    await until(lambda: not started())
    assert not kubeconfig.exists() and "kopfstand/cli" not in dev.log
