"""Writing status: outcomes, conditions, ownership, migration and the reporter."""
