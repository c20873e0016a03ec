"""This machine: the pool of workers, the Dagster instance and the UI's processes."""
