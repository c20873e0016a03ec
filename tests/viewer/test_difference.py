from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.viewer.difference import MAX_LINES, difference

LINES = st.lists(st.sampled_from(["a", "a b", "b c d", "e"]), max_size=8)


def marked(found, mark):
    return [text for group in found.groups for passage in group for kind, text in passage if kind == mark]


def test_a_change_deep_in_a_long_text_is_found_with_a_line_on_each_side():
    before = [f"line {number}" for number in range(5 * MAX_LINES)]
    found = difference(before, [*before[:3000], "line three thousand", *before[3001:]])
    changed = [("same", "line "), ("del", "3000"), ("ins", "three thousand")]
    assert found.groups == [[[("same", "line 2999")], changed, [("same", "line 3001")]]] and not found.is_cut


def test_texts_that_differ_throughout_are_cut_and_say_so():
    found = difference(["old"] * 10**5, ["new"] * 10**5)
    assert found.is_cut and marked(found, "ins") == ["\n".join(["new"] * MAX_LINES)]


@given(LINES, LINES)
def test_something_is_marked_exactly_if_the_texts_differ(before, after):
    found = difference(before, after)
    assert bool(marked(found, "del") or marked(found, "ins")) == (before != after)
