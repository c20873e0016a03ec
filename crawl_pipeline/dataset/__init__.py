"""Finished waves: their captures, comparisons, exports and checks."""
