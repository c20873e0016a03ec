"""A copy of a study that can be published."""
