"""The figures behind the report, each reduced from a wave's tables to a size that does not grow with the wave."""
