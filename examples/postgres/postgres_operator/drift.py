"""Noticing what is dropped by hand. PostgreSQL has no notification for roles or databases, so this asks."""

import asyncio

from kopfstand import BackgroundContext
from postgres_operator.app import app, by_login, by_name, server
from postgres_operator.models import Database, Role


@app.background
async def notice_drops(ctx: BackgroundContext) -> None:
    while True:
        logins, databases = await ctx.use(server).missing()
        for login in logins:
            app.wake(Role, index=by_login, key=login)
        for name in databases:
            app.wake(Database, index=by_name, key=name)
        await asyncio.sleep(1)
