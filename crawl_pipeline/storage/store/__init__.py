"""Where a study's files are kept: on disk or on S3."""
