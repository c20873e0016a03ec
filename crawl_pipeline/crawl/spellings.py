"""Going through a bare domain's spellings, each with a trail of its own, until one finds the site.

An answer under a later spelling is final only if the earlier ones failed lastingly. Otherwise the trail is `unsettled`,
and the next attempt tries those again.
"""

import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.exchange import FetchError, Phase
from crawl_pipeline.outcomes import Reason, is_retryable
from crawl_pipeline.policy.fate import Event, Facts, Fate, best_failure, fate_of
from crawl_pipeline.policy.sites import site_of, spellings_of
from crawl_pipeline.policy.urls import split
from crawl_pipeline.storage.ledger.changes import Findings, OtherHop, SpellingAnswer, Trail

_WHOLE = 0.9  # of a timeout, from which a request's own lookup has been taken
_SHARE_OF_EACH = 1 / 4


async def try_spellings(visit: Visit, follow: Callable[[Visit], Awaitable[FetchError | None]], spare: float) -> None:
    """Leaves the visit with the trail and reason of the spelling that stands. `follow` tries the trail's.

    Once a whole timeout has been waited in vain, the spellings that are left share `spare` seconds to begin to answer.
    """
    spellings, in_vain = spellings_of(split(visit.pending.url)), 0.0
    while True:
        number, error = visit.trail.spelling, None
        if kept := next((each for each in visit.trail.set_aside if each.trail.spelling == number), None):
            _restore(visit, kept)
        else:
            began = time.monotonic()
            if (error := await follow(visit)) and error.root.is_passing:
                in_vain += max(time.monotonic() - max(began, error.root.since), 0)
            if in_vain >= _WHOLE * visit.timeout:
                visit.answer_timeout = spare * _SHARE_OF_EACH
            if in_vain >= 2 * _WHOLE * visit.timeout:  # answers that begin, and then stall
                visit.whole_timeout = visit.answer_timeout
        trail = visit.trail
        trail.answered_as = spellings[number] if trail.hops else None
        fate = fate_of(Event.SPELLING_ENDED, _facts(visit, error, spellings_left=len(spellings) - number - 1))
        if fate is Fate.END_ATTEMPT:
            return
        _set_aside(visit, error, next_url=spellings[min(number + 1, len(spellings) - 1)])
        if fate is not Fate.NEXT_SPELLING:
            break
    # One spelling's lasting failure must not cancel the retries that another deserves.
    visit.trail.unsettled |= any(is_retryable(reason) for _, reason, _ in visit.trail.failures)
    if fate is Fate.END_WITH_FIRST_ANSWER:
        _restore(visit, min(visit.trail.set_aside, key=lambda each: each.trail.spelling))
    else:
        _, visit.reason, visit.detail = best = best_failure(visit.trail.failures)
        visit.trail.spelling = visit.trail.failures.index(best)


def carry_over(visit: Visit) -> Trail | None:
    """Returns the next attempt's trail, with the page that a later spelling gave, so that it is fetched only once."""
    kept = [each for each in visit.trail.set_aside if each.trail.fetched]
    if visit.reason == Reason.OK and visit.trail.unsettled:
        trail = replace(visit.trail, fetched=True, set_aside=[])
        kept.append(SpellingAnswer(visit.reason, None, trail, visit.connection(), visit.findings))
        visit.detail = "for now: an earlier spelling failed in a way that may pass"
    return Trail(0, visit.pending.url, set_aside=kept) if kept and not visit.render_failed else None


def _facts(visit: Visit, error: FetchError | None, *, spellings_left: int) -> Facts:
    trail = visit.trail
    facts = Facts(reason=visit.reason, spellings_left=spellings_left, got_response=bool(trail.hops))
    if visit.reason != Reason.OK:
        site = site_of(split(visit.pending.url).host)
        if trail.hops and (last := split(trail.hops[-1].url)).target == "/":
            facts.at_own_home = site_of(last.host) == site and not visit.findings.challenge
        if error and error.root.reason == Reason.TLS_CERTIFICATE:
            facts.own_certificate_failed = site_of(error.root.host or error.host) == site
        facts.earlier_response = any(each.trail.spelling < trail.spelling for each in trail.set_aside)
    return facts


def _set_aside(visit: Visit, error: FetchError | None, *, next_url: str) -> None:
    """Notes how a spelling ended, and gives the visit a new trail."""
    ended = visit.trail
    failure = (error.phase if error else Phase.RESPONSE), visit.reason, visit.detail or f"at {ended.next_url[:200]}"
    following = Trail(ended.started, next_url, ended.spelling + 1, [*ended.failures, failure], dns_time=ended.dns_time)
    following.unsettled = ended.unsettled or (error is not None and error.root.is_passing)
    following.set_aside, ended.set_aside = ended.set_aside, []
    answered = [OtherHop(ended.spelling, hop.url, hop.server, hop.status) for hop in ended.hops]
    following.other_hops, ended.other_hops = ended.other_hops + answered, []
    if ended.hops:
        following.set_aside.append(
            SpellingAnswer(visit.reason, visit.detail, ended, visit.connection(), visit.findings)
        )
    visit.trail, visit.reason, visit.detail, visit.earlier_connection = following, "", None, None
    visit.findings = Findings(dns_recheck=visit.findings.dns_recheck, not_requested=visit.findings.not_requested)


def _restore(visit: Visit, answer: SpellingAnswer) -> None:
    """Goes back to an answer that was set aside, with what the attempt has learnt since."""
    now, trail = visit.trail, answer.trail
    trail.started, trail.dns_time = now.started, now.dns_time
    trail.failures, trail.unsettled = now.failures, now.unsettled
    trail.set_aside = [each for each in now.set_aside if each is not answer]
    trail.other_hops = [hop for hop in now.other_hops if hop.spelling != trail.spelling or hop.status is None]
    visit.findings = replace(answer.findings, dns_recheck=visit.findings.dns_recheck)
    visit.trail, visit.reason, visit.detail = trail, answer.reason, answer.detail
    visit.earlier_connection = answer.connection
