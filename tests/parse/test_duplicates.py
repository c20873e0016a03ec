import random

import polars as pl

from crawl_pipeline.parse.duplicates import duplicate_groups
from crawl_pipeline.parse.signatures import BANDS, Signature, signature_of


def groups_of(signatures):
    columns = {"digest": [s.digest for s in signatures], "bands": [s.bands for s in signatures]}
    group = dict(
        duplicate_groups(
            pl.LazyFrame(columns, schema={"digest": pl.String(), "bands": pl.Array(pl.UInt64, BANDS)})
        ).rows()
    )
    return [group[signature.digest] for signature in signatures]


def test_signatures_never_change():
    signature = signature_of(" ".join(f"word{n}" for n in range(100)), b"")
    assert (signature.digest, signature.bands[0]) == ("8315f92e8a332fa4", 17618302565035861797)


def test_copies_and_near_copies_group_and_nothing_else_does(prose):
    texts = [prose(n) + ending for n in range(300) for ending in ("", "", " updated on monday")]
    groups = groups_of([signature_of(text, b"") for text in texts])
    assert groups[0::3] == groups[1::3] == groups[2::3] and len(set(groups)) == 300


def test_pages_that_share_half_their_text_stay_apart(prose):
    assert (
        len(set(groups_of([signature_of(f"{prose('shared', 200)} {prose(n, 200)}", b"") for n in range(200)]))) == 200
    )


def test_text_without_spaces_has_near_copies_too():
    one, other = ("".join(chr(0x4E00 + n) for n in random.Random(s).choices(range(900), k=600)) for s in (1, 2))
    a, near, b = groups_of([signature_of(text, b"") for text in (one, one + "更新", other)])
    assert a == near != b


def test_pages_without_text_group_by_their_bodies():
    a, copy, b, short = groups_of([signature_of(*page) for page in [("", b"a"), (" ", b"a"), ("", b"b"), ("a", b"a")]])
    assert a == copy and len({a, b, short}) == 3


def test_the_order_of_rows_does_not_matter(prose):
    words = prose("drifting", 900).split()
    signatures = [signature_of(" ".join(words[start : start + 300]), b"") for start in range(0, 600, 15)]
    expected = dict(zip(signatures, groups_of(signatures), strict=True))
    for seed in range(3):
        random.Random(seed).shuffle(signatures)
        assert groups_of(signatures) == [expected[signature] for signature in signatures]


def test_giant_buckets():
    draw = random.Random(1).getrandbits
    alike = [Signature(f"a{n:015x}", (draw(64), *[7] * 7)) for n in range(10_000)]
    unlike = [Signature(f"b{n:015x}", (9, *(draw(64) for _ in range(7)))) for n in range(10_000)]
    assert groups_of(alike + unlike) == [alike[0].digest] * 10_000 + [signature.digest for signature in unlike]


def test_no_pages():
    assert groups_of([]) == []
