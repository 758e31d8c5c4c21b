"""One operator's source at each release on its way from v1alpha1 to v1."""

HEAD = """
from kubernetes_asyncio.client import V1ConfigMap
from pydantic import Field
from kopfstand import Model, Operator, Resource, Status

app = Operator("pages")
"""
OLD = """
class OldSpec(Model):
    title: str
    minutes: int = 1
    legacy: str | None = None

class OldStatus(Status):
    shown: str | None = None

class OldPage(Resource[OldSpec, OldStatus], api="GROUP/v1alpha1", kind="Page", deprecated=True): ...
"""
NEW = """
class Spec(Model):
    heading: str = Field(min_length=1)
    seconds: int = 60
    theme: str = "light"

class PageStatus(Status):
    served: str | None = None

class Page(Resource[Spec, PageStatus], api="GROUP/v1", also_serves=["v1beta1"]): ...
"""
CONVERTERS = """
@app.convert(OldPage, Page)
def up(old):
    status = old.status and PageStatus(served=old.status.shown)
    return Page(spec=Spec(heading=old.spec.title, seconds=old.spec.minutes * 60), status=status)

@app.convert(Page, OldPage)
def down(new):
    status = new.status and OldStatus(shown=new.status.served)
    return OldPage(spec=OldSpec(title=new.spec.heading, minutes=new.spec.seconds // 60), status=status)
"""
HANDLERS = """
@app.reconcile({kind}, owns=[V1ConfigMap])
async def reconcile(page, ctx):
    text = page.spec.{field}
    await ctx.apply(V1ConfigMap(data=dict(text=text)))
    await ctx.apply(V1ConfigMap(metadata=dict(name=page.metadata.name + "-once")), update="never")
    return {status}

@app.cleanup({kind})
async def cleanup(page, ctx): ...
"""
ON_OLD = HANDLERS.format(kind="OldPage", field="title", status="OldStatus(shown=text)")
ON_NEW = HANDLERS.format(kind="Page", field="heading", status="PageStatus(served=text)")
RELEASES = {
    "old": HEAD + OLD + ON_OLD,
    "both, storing old": HEAD + OLD + NEW + CONVERTERS + ON_OLD,
    "both": HEAD + OLD + NEW + CONVERTERS + ON_NEW,
    "new": HEAD + NEW + ON_NEW,
}


def loaded(source, group="pages.example.com"):
    """The names that a source defines."""
    exec(source.replace("GROUP", group), names := {"__name__": __name__})
    return names
