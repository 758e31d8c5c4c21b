"""Living inside `kopf run`. The only package that imports kopf."""
