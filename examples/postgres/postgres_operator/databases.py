"""Databases."""

from kopfstand import Context, Paused, Stalled
from postgres_operator.app import app, comment_for, server
from postgres_operator.models import Database, Role


@app.reconcile(Database, reads=[Role])
async def provide_database(database: Database, ctx: Context) -> None:
    if database.spec.paused:
        raise Paused("spec.paused is set.")
    # Without its status, so that a rotation of the password does not wake each of the role's databases.
    owner = await ctx.get(Role, database.spec.owner, status=False)
    db, name = ctx.use(server), database.spec.name
    if not owner or await db.role_comment(owner.spec.login) != comment_for(owner):
        # This read has the status, so we run again as soon as the role is there.
        if ctx.require_ready(await ctx.get(Role, database.spec.owner)):
            ctx.not_ready("RoleMissing", "The role is not in the server yet.")
            ctx.run_again(after=1)
        return

    stored = await db.database(name)
    # One of this role's that has no comment is ours too: we may have stopped just after creating it.
    if stored and stored.comment != comment_for(database) and stored != (owner.spec.login, None):
        raise Stalled("NameTaken", "The server has a database of this name that is not this object's.")
    if not ctx.dry_run:
        if not stored:
            await db.create_database(name, owner.spec.login)
        await db.claim_database(name, comment_for(database))


@app.cleanup(Database)
async def drop_database(database: Database, ctx: Context) -> None:
    if database.spec.paused:
        raise Paused("spec.paused is set.")
    if database.spec.deletion_policy == "Delete" and not ctx.dry_run:
        db, name = ctx.use(server), database.spec.name
        if (stored := await db.database(name)) and stored.comment == comment_for(database):
            await db.drop_database(name)
