"""Users' functions from a capture to rows: running them over a wave, and keeping what they gave."""
