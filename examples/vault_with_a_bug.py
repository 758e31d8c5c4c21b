"""An operator with a bug that ordinary tests miss. docs/verify.md shows how it is found."""

import secrets

from kubernetes_asyncio.client import V1Secret

from kopfstand import Context, Operator, Resource, Status


class VaultStatus(Status):
    initialised: bool | None = None


class Vault(Resource[dict[str, str], VaultStatus], api="demo.example.com/v1"):
    """Keeps a random key in a Secret."""


app = Operator("vault")


@app.reconcile(Vault, owns=[V1Secret])
async def initialise(vault: Vault, ctx: Context) -> VaultStatus:
    # The bug: the status is written after the Secret, so it cannot say whether there is a key already.
    if not (vault.status and vault.status.initialised):
        await ctx.apply(V1Secret(string_data={"key": secrets.token_hex()}), keep=True)
    return VaultStatus(initialised=True)
