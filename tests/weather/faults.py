"""What can go wrong on our side. Each fault is a function of a `Day`, and runs on a thread while the wave fetches."""

import os
import random
import signal
import subprocess
import time
from collections import deque
from contextlib import contextmanager, suppress

from dnslib import RCODE

from tests.weather.sites import firewall


def shell(command):
    subprocess.run(command.split(), check=True)


def refusing_resolver(day, per_second=100):
    """It answers so many queries a second, and refuses the rest."""
    answered = deque()

    def over_quota(name):
        while answered and answered[0] < time.monotonic() - 1:
            answered.popleft()
        return RCODE.REFUSED if len(answered) >= per_second else answered.append(time.monotonic())

    day.web.dns_faults.append(over_quota)


def lossy_resolver(day, share=0.2):
    """It loses or fails a share of the queries, at any rate."""
    draw = random.Random(day.seed)
    day.web.dns_faults.append(
        lambda name: draw.choice([day.web.DROP, RCODE.SERVFAIL]) if draw.random() < share else None
    )


def narrow_line(day, megabits=4):
    shell(f"tc qdisc replace dev lo root tbf rate {megabits}mbit burst 64k latency 500ms")


def packet_loss(day, percent=10):
    """Each way."""
    firewall("loss", f"numgen random mod 100 < {percent} drop", priority=-1)


def starved_processor(day, share=0.1):
    """The command gets a share of the time, in short slices, as under a container's quota."""
    draw = random.Random(day.seed)
    with suppress(ProcessLookupError):
        day.wait_for(lambda: day.web.hits)
        while day.is_fetching:
            os.killpg(day.process.pid, signal.SIGSTOP)
            time.sleep(seconds := draw.uniform(0.05, 0.4) * day.timeout)
            os.killpg(day.process.pid, signal.SIGCONT)
            time.sleep(seconds * share / (1 - share))


@contextmanager
def packets_vanish(day):
    firewall("outage", "drop", priority=-2)
    yield
    firewall("outage")


@contextmanager
def cable_is_pulled(day):
    shell("ip address flush dev lo")
    yield
    shell("ip address add 127.0.0.1/8 dev lo")


@contextmanager
def only_the_resolvers_cache_answers(day):
    cached = set(day.web.lookups)
    day.web.dns_faults.append(fault := lambda name: None if name in cached else RCODE.SERVFAIL)
    yield
    day.web.dns_faults.remove(fault)


@contextmanager
def resolver_denies_every_name(day):
    day.web.dns_faults.append(fault := lambda name: RCODE.NXDOMAIN)
    yield
    day.web.dns_faults.remove(fault)


OUTAGES = (packets_vanish, cable_is_pulled, only_the_resolvers_cache_answers, resolver_denies_every_name)


def outage(day, in_pass=1, kind=packets_vanish, timeouts=6):
    """Begins amid the first pass, or just before a later one, and lasts for so many timeouts."""
    if in_pass == 1:
        day.wait_for(lambda: len(day.web.hits) > day.sites / 2)
    else:
        day.wait_for(lambda: max(day.passes) >= in_pass)
    if day.is_fetching:
        with kind(day):
            time.sleep(timeouts * day.timeout + (in_pass > 1) * day.retry_wait)
