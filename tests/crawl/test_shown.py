from crawl_pipeline.crawl.explore.learning import Shown


class Colliding(str):
    """Every such piece of text wants the same slot."""

    __slots__ = ()

    def __hash__(self):
        return ord(self) << 32


def test_a_piece_outlasts_one_other_that_wants_its_slot():
    shown, (a, b, c) = Shown(), map(Colliding, "abc")
    assert shown.add("site", [a, b, a, b]) == [a, b]
    assert shown.has_any("site", [a]) and shown.has_any("site", [b]) and not shown.has_any("site", [c])
    assert shown.add("site", [c, b, a]) == [c, a]


def test_each_scope_has_shown_only_its_own():
    shown = Shown()
    assert shown.add("one", ["text"]) == shown.add("other", ["text"]) == ["text"]
    assert shown.add("one", ["text", "more"]) == ["more"]
