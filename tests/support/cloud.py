"""A cloud in memory, which chooses its own ids, shows new things late and loses answers."""

import itertools
import time
from typing import ClassVar

from pydantic import SecretStr

from kopfstand import External, Model, Operator, Settings
from tests.support.widgets import Widget, WidgetStatus


class Stored(Model):
    id: int
    tag: str
    name: str
    mode: str
    shows_at: float


class Cloud:
    def __init__(self):
        self.things, self.calls, self._ids = {}, [], itertools.count(1)
        self.delay = lambda: 0
        # Called with the method's name after each call has had its effect. It may raise.
        self.after = lambda method: None

    @property
    def contents(self):
        return sorted((thing.name, thing.mode) for thing in self.things.values())

    def called(self, method):
        return [name for each, name in self.calls if each == method]

    def external(self, settles=0.0, by_id=False):
        cloud = self

        def done(method, thing, result=None):
            cloud.calls.append((method, thing.name))
            cloud.after(method)
            return result

        class Thing(External[Stored]):
            holds_data = True
            settles_in: ClassVar[float] = settles
            mode: str = ""
            password: SecretStr | None = None

            async def find(self, ctx):
                shown = (each for each in cloud.things.values() if each.shows_at <= time.monotonic())
                return done("find", self, next((each for each in shown if each.tag == ctx.token), None))

            async def create(self, ctx):
                id, shows_at = next(cloud._ids), time.monotonic() + cloud.delay()
                made = Stored(id=id, tag=ctx.token, name=self.name, mode=self.mode, shows_at=shows_at)
                cloud.things[id] = made
                return done("create", self, made)

            async def update(self, ctx, found):
                cloud.things[found.id].mode = self.mode
                return done("update", self, found)

            async def delete(self, ctx, found):
                del cloud.things[found.id]
                done("delete", self)

        if by_id:

            class Thing(Thing):
                async def find(self, ctx):
                    known = ctx.last and cloud.things.get(ctx.last.id)
                    return done("find", self, known if known and known.shows_at <= time.monotonic() else None)

        return Thing


def stating(cls, protect_data=False, **options):
    """An operator that states one thing for each of a Widget's names."""
    app = Operator("clouds", settings=Settings(protect_data=protect_data))

    @app.reconcile(Widget, owns=[cls])
    async def reconcile(obj, ctx):
        found = [await ctx.apply(cls(name=name, mode=obj.spec.mode), **options) for name in obj.spec.names]
        return WidgetStatus(items=[str(each.id) for each in found])

    return app
