"""The time, disk and cost of a wave that has not begun."""
