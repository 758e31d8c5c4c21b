"""Resources, conditions and field sets. Pure: no I/O."""
