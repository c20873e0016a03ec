"""The pages. Each is a function from a `PageRequest` to a response."""
