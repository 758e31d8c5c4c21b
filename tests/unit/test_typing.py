"""What mypy tells an author."""

import re
import subprocess

import pytest

from tests.support.docs import EXAMPLES, blocks, module_of, recipes
from tests.support.process import BIN, ROOT

MISTAKES = """

from kubernetes_asyncio.client import V1Secret
from collections.abc import AsyncIterator
from kopfstand import External, Run


@app.lifespan
async def pool() -> AsyncIterator[bytes]:
    yield b""


class OtherStatus(Status):
    size: int | None = None


class Other(Resource[GreetingSpec, OtherStatus], api="demo.example.com/v1"): ...


@app.reconcile(Other)
async def returns_another_kinds_status(other: Other, ctx: Context) -> GreetingStatus:
    return GreetingStatus()


@app.report(Other, manager="a")
async def takes_another_kind(greeting: Greeting, ctx: Context) -> OtherStatus:
    return OtherStatus()


@app.report(Other, manager="b")
async def returns_a_dict_or_nothing(other: Other, ctx: Context) -> dict[str, int] | None:
    return None


@app.reconcile(V1Secret)
async def handles_a_builtin_kind(secret: V1Secret, ctx: Context) -> None: ...


async def mistaken(greeting: Greeting, ctx: Context) -> None:
    GreetingStatus(txet="misspelled")
    GreetingStatus(text=5)
    greeting.spec.whom
    reveal_type(await ctx.get(V1Secret, "name"))
    reveal_type(await ctx.list(Greeting))
    reveal_type(ctx.use(pool))
    reveal_type(await ctx.client.get(Greeting, "name"))
    reveal_type(await ctx.apply(Key()))
    reveal_type(await ctx.workflow(upgrade, 2))


class Key(External[bytes]): ...


async def upgrade(run: Run[int], ctx: Context) -> None:
    reveal_type(run.previous)
    reveal_type(await run.call("sync", lambda: [run.input]))
    reveal_type(await run.call("async", lambda: ctx.list(Greeting)))
"""


def mypy(folder):
    command = [BIN / "mypy", "--strict", "--cache-dir", ROOT / ".mypy_cache", "."]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600).stdout


def test_mistakes_in_a_handler_are_errors_and_reads_are_typed(tmp_path):
    (tmp_path / "op.py").write_text((ROOT / "examples" / "greeter.py").read_text() + MISTAKES)
    output = mypy(tmp_path)
    in_decorators, in_the_body = ["arg-type", "arg-type"], ["call-arg", "arg-type", "attr-defined"]
    assert re.findall(r"error: .*\[([-\w]+)\]", output) == in_decorators + in_the_body, output
    revealed = [re.sub(r"\w+\.", "", text) for text in re.findall('Revealed type is "(.*)"', output)]
    assert revealed == [
        "V1Secret | None",
        "list[Greeting]",
        "bytes",
        "Greeting",
        "bytes",
        "int",
        "int | None",
        "list[int]",
        "list[Greeting]",
    ]


def test_all_the_code_that_the_docs_teach_passes(tmp_path):
    sources = [module_of(name) for name in EXAMPLES]
    sources += [block for text in recipes().values() for block in blocks(text, "python")]
    for page in ROOT.glob("docs/*.md"):
        found = blocks(page.read_text(), "python")
        if files := {"tutorial": ["page"], "tutorial-database": ["buckets", "workloads", "store"]}.get(
            page.stem
        ):
            for name, source in zip(files, found, strict=False):
                (tmp_path / f"{name}.py").write_text(source)
            sources += found[len(files) :]
        # The page about kopf shows an operator as kopf's own manual writes it, without types.
        elif page.stem not in ("api", "recipes", "moving-from-kopf"):
            sources.append("\n".join(found))
    for number, source in enumerate(sources):
        (tmp_path / f"shown_{number}.py").write_text(source)
    for name in ("greeter.py", "fleet.py", "records.py", "vault_with_a_bug.py"):
        (tmp_path / name).write_text((ROOT / "examples" / name).read_text())
    assert (output := mypy(tmp_path)).startswith("Success"), output


@pytest.mark.parametrize("layout", [[], ["--package"]])
def test_a_new_project_passes(tmp_path, layout):
    subprocess.run([BIN / "kopfstand", "new", "site", *layout], cwd=tmp_path, check=True)
    assert (output := mypy(tmp_path / "site")).startswith("Success"), output
