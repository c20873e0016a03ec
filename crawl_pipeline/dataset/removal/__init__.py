"""Taking something from finished waves: `forget`, `prune` and `delete`."""
