import pytest

from crawl_pipeline.report.interruptions import interruptions_of
from crawl_pipeline.storage.wave.heads import Gap


def gap(end, resumed_by="second"):
    return Gap(100, end, "killed", command="first", resumed_by=resumed_by)


@pytest.mark.parametrize(
    ("shards", "seconds"),
    [([gap(209), gap(204)], 104), ([], 100), ([gap(4000)], 100), ([gap(204, resumed_by="third")], 100)],
    ids=["first shard taken up", "no shard hit", "other work came first", "left to a later run"],
)
def test_an_interruption_ends_when_work_resumes(shards, seconds):
    (interruption,) = interruptions_of([gap(200)], {number: [hit] for number, hit in enumerate(shards)})
    assert interruption.seconds == seconds
