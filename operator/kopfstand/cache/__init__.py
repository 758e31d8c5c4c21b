"""A local copy of the objects that handlers need, kept current by list and watch."""
