"""What mypy tells an author."""

import re
import subprocess

from tests.support.process import BIN, ROOT

MISTAKES = """

from kubernetes_asyncio.client import V1Secret
from collections.abc import AsyncIterator


@app.lifespan
async def pool() -> AsyncIterator[bytes]:
    yield b""


async def mistaken(greeting: Greeting, ctx: Context) -> None:
    GreetingStatus(txet="misspelled")
    GreetingStatus(text=5)
    greeting.spec.whom
    reveal_type(await ctx.get(V1Secret, "name"))
    reveal_type(await ctx.list(Greeting))
    reveal_type(ctx.use(pool))
    reveal_type(await ctx.client.get(Greeting, "name"))
"""


def test_mistakes_in_a_handler_are_errors_and_reads_are_typed(tmp_path):
    (tmp_path / "op.py").write_text((ROOT / "examples" / "greeter.py").read_text() + MISTAKES)
    command = [BIN / "mypy", "--strict", "--cache-dir", ROOT / ".mypy_cache", "op.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600).stdout
    assert re.findall(r"error: .*\[([-\w]+)\]", output) == ["call-arg", "arg-type", "attr-defined"], output
    revealed = [re.sub(r"\w+\.", "", text) for text in re.findall('Revealed type is "(.*)"', output)]
    assert revealed == ["V1Secret | None", "list[Greeting]", "bytes", "Greeting"]
