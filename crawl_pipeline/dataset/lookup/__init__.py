"""What happened to one site or URL, in any wave or pilot, finished or not. Nothing here writes to a store."""
