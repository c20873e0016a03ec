import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.policy.pacing import LONGEST_PAUSE, AddressPace, HostHealth, Pace, retry_after

NOW = 1_000_000_000  # 9 September 2001, 01:46:40


def rests(answers):
    pace = Pace()
    return [pace.answered(*answer) or pace.rest(1, 300) for answer in answers]


def test_a_healthy_host_with_the_odd_error_keeps_the_delay():
    assert set(rests(([(200, 0.1)] * 9 + [(500, 0.1)]) * 10)) == {1}


@pytest.mark.parametrize("trouble", [(429, 0.1), (503, 0.1), (200, 5)])
def test_trouble_slows_down_and_recovery_is_gradual(trouble):
    seen = rests([(200, 0.1)] * 3 + [trouble] * 4 + [(200, 0.1)] * 20)
    worst, after = max(seen), seen[7:]
    assert worst > 1.3 and 1 < after[0] < worst and after == sorted(after, reverse=True) and after[-1] == 1


@given(st.lists(st.tuples(st.sampled_from([200, 404, 429, 500]), st.floats(0, 1000))))
def test_the_rest_is_never_below_the_delay_nor_above_max_wait(answers):
    assert all(1 <= rest <= 300 for rest in rests(answers))


def test_a_down_host_is_probed_rarely_and_one_answer_revives_it():
    health, requests = HostHealth(), 0
    for _ in range(10_000):
        if not health.should_skip():
            requests += 1
            health.fell_silent("timeout", since=0)
    assert requests == 8
    health.answered()
    assert not health.should_skip()


@pytest.mark.parametrize(
    ("value", "date", "seconds"),
    [
        ("120", None, 120),
        (" 1.5 ", None, 1.5),
        ("9" * 400, None, LONGEST_PAUSE),
        ("Sun, 09 Sep 2001 01:47:40 GMT", None, 60),
        ("Sunday, 09-Sep-01 01:47:40 GMT", "junk", 60),
        ("Mon, 01 Jan 1990 00:00:30 GMT", "Mon, 01 Jan 1990 00:00:00 GMT", 30),
        ("Mon, 01 Jan 1990 00:00:30 GMT", None, 0),
        ("-5", None, 0),
        ("soon", None, 0),
    ],
)
def test_retry_after(value, date, seconds):
    assert retry_after(value, date, NOW) == seconds


@pytest.mark.parametrize(
    ("statuses", "apart", "given_up_at"),
    [([429] * 9, 1, 5), ([429] * 9, 20, 3), ([200, *[429] * 30], 20, 21), ([429, 429, 429, 429, 404] * 4, 1, None)],
)
def test_a_host_is_given_up_after_so_many_429s_in_a_row(statuses, apart, given_up_at):
    pace = Pace()
    given_up = [pace.count(status, n * apart) or pace.is_given_up for n, status in enumerate(statuses)]
    assert (given_up.index(True) + 1 if any(given_up) else None) == given_up_at


def address_rests(answers, apart=1):
    """Each answer is a host that refused, with the pause that it asked for if any, or None for one that was served."""
    pace, rests = AddressPace(), []
    for n, answer in enumerate(answers):
        host, _, asked = (answer or "").partition(":")
        rests.append(pace.refused(host, float(asked or 0), n * apart, n * apart) if host else pace.served(n * apart))
    return [rest for rest in rests if rest], pace


@pytest.mark.parametrize(
    ("answers", "apart", "rests"),
    [
        (["a", "b", "a", "b", "a", "b"], 1, []),
        (["a", "b", "c"], 1, [5]),
        (["a", "b", "c"], 40, []),
        (["a", *[None] * 6, "b", *[None] * 6, "c", *[None] * 6] * 3, 1, []),
        (["a:20", "b:20", "c:20"], 1, [20]),
        (["a:3600", "b", "c:2"], 1, [2]),
        ([*"abcdef", None, *"ghi"], 1, [5, 10, 5]),
    ],
)
def test_an_address_rests_when_several_of_its_hosts_refuse(answers, apart, rests):
    assert address_rests(answers, apart)[0] == rests


def test_an_address_that_serves_nothing_between_its_rests_is_given_up_for_a_while():
    rests, pace = address_rests("abc" * 5)
    assert (rests, pace.given_up_until) == ([5, 10, 20, 40, 60], 14 + 600)
    assert address_rests("abc" * 4)[1].given_up_until < 0


def test_refusals_that_were_under_way_do_not_lengthen_a_rest():
    pace = AddressPace()
    assert [pace.refused(host, 0, began=0, now=1) for host in "abcdefg"] == [0, 0, 5, 0, 0, 0, 0]
