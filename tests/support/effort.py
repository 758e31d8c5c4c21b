"""Dividing the cases of a slow test between `make test` and `make verify`."""

import pytest


def one_quick(quick, *others):
    """The cases of a test with one parameter or several. Only `make verify` runs the others."""
    spread = (each if isinstance(each, tuple) else (each,) for each in others)
    return [quick, *(pytest.param(*values, marks=pytest.mark.thorough) for values in spread)]
