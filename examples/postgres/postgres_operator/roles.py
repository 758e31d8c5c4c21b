"""Roles and their passwords."""

import base64
import datetime
import secrets

import asyncpg
from kubernetes_asyncio.client import V1ObjectMeta, V1Secret

from kopfstand import Context, NotReady, Paused, Stalled
from postgres_operator.app import app, by_owner, comment_for, server
from postgres_operator.models import Database, Role, RoleStatus

ROTATED_AT = "postgres.example.com/rotated-at"


@app.reconcile(Role, owns=[V1Secret])
async def provide_role(role: Role, ctx: Context) -> RoleStatus:
    if role.spec.paused:
        raise Paused("spec.paused is set.")
    db, login = ctx.use(server), role.spec.login
    comment = await db.role_comment(login)
    if comment not in (None, comment_for(role)):
        raise Stalled("NameTaken", "The server has a role of this name that is not this object's.")

    # The Secret is written first, so the server never has a password that is stored nowhere.
    password, rotated_at = await _password(role, ctx)
    secret = V1Secret(
        metadata=V1ObjectMeta(annotations={ROTATED_AT: rotated_at.isoformat()}),
        string_data={"username": login, "password": password},
    )
    await ctx.apply(secret, orphan=role.spec.deletion_policy == "Retain")
    if not ctx.dry_run:
        if comment is None:
            await db.create_role(login, comment_for(role))
        await db.set_password(login, password)
    if role.spec.rotate_every:
        ctx.run_again(at=rotated_at + datetime.timedelta(seconds=role.spec.rotate_every))
    return RoleStatus(rotated_at=rotated_at)


async def _password(role: Role, ctx: Context) -> tuple[str, datetime.datetime]:
    """The password and its age come from the Secret, which is what a restart or a restore leaves us."""
    now, stored = datetime.datetime.now(datetime.UTC), await ctx.get(V1Secret, role.metadata.name)
    if stored and (encoded := (stored.data or {}).get("password")):
        since = datetime.datetime.fromisoformat(
            (stored.metadata.annotations or {}).get(ROTATED_AT, now.isoformat())
        )
        if not role.spec.rotate_every or (now - since).total_seconds() < role.spec.rotate_every:
            return base64.b64decode(encoded).decode(), since
    return secrets.token_urlsafe(24), now


@app.cleanup(Role, reads=[Database])
async def drop_role(role: Role, ctx: Context) -> None:
    if role.spec.paused:
        raise Paused("spec.paused is set.")
    if databases := await ctx.list(Database, index=by_owner, key=role.metadata.name, status=False):
        ctx.not_ready(
            "OwnsDatabases", f"Waiting for the PostgresDatabase {databases[0].metadata.name} to go."
        )
        return
    db, login = ctx.use(server), role.spec.login
    if (
        role.spec.deletion_policy == "Delete"
        and not ctx.dry_run
        and await db.role_comment(login) == comment_for(role)
    ):
        try:
            await db.drop_role(login)
        except asyncpg.DependentObjectsStillExistError:
            raise NotReady(
                "StillInUse", "The role still owns data: set deletionPolicy to Retain to keep both."
            ) from None
