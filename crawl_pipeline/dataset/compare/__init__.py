"""What changed between two finished waves, and how far they can be compared."""
