"""The tables that are worked out from a wave's files when they are read."""

from crawl_pipeline.tables.schemas.table import BIG, INT, TEXT, table

_SEED = (
    ("seed_row", BIG, "The entry of the seed list, from 1. One that repeats another has that one's results."),
    ("rank", BIG, "Its rank, if the list has ranks."),
)

SEED_PATHS = table(
    "seed_paths",
    "With `paths`: one row per seed row and path.",
    *_SEED,
    ("path", TEXT, "The path, as the study gives it."),
    ("asked_at", TEXT, "Its `at`: `origin` or `site`."),
    ("url_id", BIG, "The outcome that gave the result. Seeds may share one. Null if the path was not asked for."),
    ("result", TEXT, "`present`, `absent`, `empty`, `soft_404`, `denied` or `unreachable`."),
    ("because", TEXT, "The `reason` of that outcome or, without one, of the seed."),
)

ROBOTS = table(
    "robots",
    "One row per seed row, with the robots.txt of the origin where it ended or was denied.",
    *_SEED,
    ("url", TEXT, "That origin's `/robots.txt`. Null for an invalid seed."),
    ("status", INT, "Its last status, after redirects. Null if nothing answered."),
    ("text", TEXT, "The file. Empty if there is none, as after a 404. Null if it is not known, as after a 503."),
)

RANKS = table(
    "ranks",
    "One row per outcome, with the rank of the seed that it is or came from.",
    ("url_id", BIG, "Joins any table that has a `url_id`."),
    ("seed_rank", BIG, "The seed's rank, if the list has ranks."),
)
