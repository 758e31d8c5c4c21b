"""The code that the docs and the docstrings show, as modules that can be run and type-checked."""

import re
import textwrap

from tests.support.process import ROOT
from tools.api_page import SECTIONS, entries

ENTRIES = [entry for names in SECTIONS.values() for entry in entries(names)]
EXAMPLES = {entry.name: entry.parts["Example"] for entry in ENTRIES if "Example" in entry.parts}

# What the docstrings' examples take for granted: the README's greeter, and an older version of its kind.
_PRELUDE = """\
import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

import aiohttp
import kopf
from kubernetes_asyncio.client import V1ConfigMap, V1ObjectMeta, V1Secret

from kopfstand import *
from kopfstand.testing import *

class GreetingSpec(Model):
    who: str = "world"

class GreetingStatus(Status):
    text: str | None = None

class Greeting(Resource[GreetingSpec, GreetingStatus], api="GROUP/v1"): ...

class OldSpec(Model):
    name: str = "world"

class OldGreeting(Resource[OldSpec, GreetingStatus], api="GROUP/v1alpha1", kind="Greeting"): ...

notes: dict[str, str] = {}
app = Operator("greeter")
"""
_RECONCILER = """
@app.reconcile(Greeting, owns=[V1ConfigMap])
async def greet(greeting: Greeting, ctx: Context) -> None: ...
"""
_IN_A_PASS = """
@app.lifespan
async def session() -> AsyncIterator[aiohttp.ClientSession]:
    async with aiohttp.ClientSession() as opened:
        yield opened

app.allow(V1Secret, "get")

@app.reconcile(Greeting, owns=[V1ConfigMap], reads=[V1Secret, "monitoring.coreos.com/v1/ServiceMonitor"])
async def greet(greeting: Greeting, ctx: Context) -> None:
"""
_IN_A_WORKFLOW = """
@app.reconcile(Greeting, owns=[V1ConfigMap, "batch/v1/Job"])
async def greet(greeting: Greeting, ctx: Context) -> None:
    await ctx.workflow(move, greeting.spec.who)

async def move(run: Run[str], ctx: Context) -> None:
"""
_WITH_A_SPOKE = """
@app.reconcile(Greeting, owns=[Remote(V1ConfigMap)])
async def greet(greeting: Greeting, ctx: Context) -> None:
"""
_IN_A_SCRIPT = """
async def main(client: Client, sandbox: Sandbox, greeting: Greeting) -> None:
"""


def place_of(name):
    """Whether an example belongs in a "pass", in a "script" or at the top of a "module"."""
    owner = name.partition(".")[0]
    if owner in ("Run", "Context", "checksum", "NotReady", "Stalled", "Paused"):
        return "pass"
    is_declaration = EXAMPLES[name].startswith(("@", "class ", "app", "def ", "async def "))
    return "module" if is_declaration else "script"


def module_of(name, group="demo.example.com"):
    """A whole module around one docstring's example."""
    example, head = EXAMPLES[name], _PRELUDE.replace("GROUP", group)
    if name == "Context.cluster":
        return head + _WITH_A_SPOKE + textwrap.indent(example, "    ")
    if name.startswith("Run."):
        return head + _IN_A_WORKFLOW + textwrap.indent(example, "    ")
    if place_of(name) == "pass":
        return head + _IN_A_PASS + textwrap.indent(example, "    ")
    if place_of(name) == "script":
        return head + _RECONCILER + _IN_A_SCRIPT + textwrap.indent(example, "    ")
    if example.startswith("app = "):
        return head.replace('app = Operator("greeter")', example) + _RECONCILER
    return head + _RECONCILER * ("@app.reconcile" not in example) + example


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def recipes():
    """The text of each recipe, by its heading."""
    sections = re.split("^## (.*)\n", (ROOT / "docs" / "recipes.md").read_text(), flags=re.MULTILINE)
    return dict(zip(sections[1::2], sections[2::2], strict=True))
