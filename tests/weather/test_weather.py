import subprocess

import pytest

from tests.services import lacking, require
from tests.weather.weather import UNSHARE, weather


@pytest.mark.services
@pytest.mark.parametrize("condition", ["mixture-1", "mixture-2"])
def test_a_short_bad_day_ends_like_a_good_one(tmp_path, condition):
    for program in ("unshare", "ip", "tc", "nft"):
        require(program)
    if subprocess.run([*UNSHARE, "true"]).returncode:
        lacking("this user may not make a network namespace")
    day = weather(condition, tmp_path, sites=100, timeout=4)
    assert (day["sites"], day["wrong"], day["problems"]) == (100, [], [])
    assert day["interruptions"] and day["held_back"]
