"""Children outside Kubernetes: `home` keeps their inventory, and `external` calls the author's methods."""
