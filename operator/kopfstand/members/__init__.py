"""`ctx.roll`: changing the members of a replicated system one at a time."""
