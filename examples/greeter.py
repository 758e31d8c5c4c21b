from kubernetes_asyncio.client import V1ConfigMap

from kopfstand import Context, Model, Operator, Resource, Status


class GreetingSpec(Model):
    who: str = "world"


class GreetingStatus(Status):
    text: str | None = None


class Greeting(Resource[GreetingSpec, GreetingStatus], api="demo.example.com/v1"):
    """Publishes a greeting in a ConfigMap."""


app = Operator("greeter")


@app.reconcile(Greeting, owns=[V1ConfigMap])
async def greet(greeting: Greeting, ctx: Context) -> GreetingStatus:
    text = f"Hello, {greeting.spec.who}"
    await ctx.apply(V1ConfigMap(data={"text": text}))
    return GreetingStatus(text=text)
