"""A shard's URLs, and the log of changes that rebuilds them. All SQL on them is here."""
