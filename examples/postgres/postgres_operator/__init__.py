"""Roles, databases and backups in one PostgreSQL server. Run it with `kopf run -m postgres_operator.main`."""
