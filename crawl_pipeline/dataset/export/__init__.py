"""Getting data out of finished waves: SQL, files for other tools, and single responses."""
