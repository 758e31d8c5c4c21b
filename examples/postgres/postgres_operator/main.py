"""The module that `kopf run` and `kopfstand generate` are given. Importing a module declares its handlers."""

from postgres_operator import backups, databases, drift, roles, schemas
from postgres_operator.app import app

__all__ = ["app", "backups", "databases", "drift", "roles", "schemas"]
