"""The `kopfstand` command."""
