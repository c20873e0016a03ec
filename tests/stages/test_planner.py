import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.stages.effort import WorkerEffort
from crawl_pipeline.stages.planner import (
    REPORT,
    SEEDS,
    Capacity,
    Failure,
    FailureKind,
    Plan,
    Step,
    StepState,
    plan_steps,
    plan_wave,
    room_for_workers,
)
from crawl_pipeline.stages.stage_table import STAGES, Job
from crawl_pipeline.storage.wave.heads import Stage
from crawl_pipeline.study.settings import Operations
from tests.trial import SHARD_STAGES, seed_list

OPERATIONS = Operations(lease="60s", shard_retries=2)
SHARD = Step(Job.SHARD, 0)
ERROR, BUG, CRASH, NOT_LAUNCHED = (Failure(kind, at=1000, attempts=7) for kind in FailureKind)
HERE = StepState(attempts=7)


@pytest.mark.parametrize(
    ("state", "failures", "now", "plan"),
    [
        (HERE, [], 1000, Plan(due={SHARD: 7})),
        (StepState(worker="other:1"), [ERROR] * 9, 1000, Plan(owned={SHARD: "other:1"})),
        (StepState(not_before=5000), [], 1000, Plan(waiting={SHARD: 5000})),
        (HERE, [ERROR], 1059, Plan(backing_off={SHARD: 1060})),
        (HERE, [ERROR], 1060, Plan(due={SHARD: 7})),
        (HERE, [ERROR] * 2, 1060, Plan(backing_off={SHARD: 1120})),
        (HERE, [ERROR] * 3, 9000, Plan(given_up={SHARD: 3})),
        (HERE, [BUG] * 2, 1000, Plan(due={SHARD: 7})),
        (HERE, [BUG] * 3, 1000, Plan(given_up={SHARD: 3})),
        (HERE, [CRASH] * 6, 1000, Plan(due={SHARD: 7})),
        (HERE, [CRASH] * 7, 1000, Plan(given_up={SHARD: 7})),
        (HERE, [NOT_LAUNCHED] * 6, 1000, Plan(backing_off={SHARD: 1360})),
        (StepState(attempts=7, in_flight=256), [CRASH] * 14, 1000, Plan(due={SHARD: 7})),
        (StepState(attempts=7, in_flight=256), [CRASH] * 15, 1000, Plan(given_up={SHARD: 15})),
        (StepState(attempts=7, in_flight=256), [BUG] * 3, 1000, Plan(given_up={SHARD: 3})),
        (StepState(attempts=8), [CRASH] * 7, 1000, Plan(due={SHARD: 8})),
        (StepState(attempts=8), [BUG._replace(attempts=None)] * 3, 1000, Plan(given_up={SHARD: 3})),
    ],
)
def test_what_follows_a_failure(state, failures, now, plan):
    assert plan_steps({SHARD: state}, {SHARD: failures}, OPERATIONS, now) == plan


@given(st.lists(st.tuples(st.sampled_from(FailureKind), st.booleans()), max_size=40))
def test_a_step_is_given_up_only_and_always_when_it_keeps_failing_at_one_point(tries):
    failures, attempts, stuck = [], 0, 0
    for kind, gets_further in tries:
        failures.append(Failure(kind, 0, attempts))
        attempts, stuck = attempts + gets_further, 1 if gets_further else stuck + 1
        plan = plan_steps({SHARD: StepState(attempts=attempts)}, {SHARD: failures}, OPERATIONS, now=1e6)
        if stuck > (2 if kind in (FailureKind.ERROR, FailureKind.BUG) else 6):
            assert plan == Plan(given_up={SHARD: stuck})
            return
        assert plan == Plan(due={SHARD: attempts})


def test_a_wave_goes_through_its_steps_and_its_report_stays_due_until_it_has_run_to_its_end(study):
    trial = study(["gone.test"])
    context = trial.context()

    def due(reported=False):
        return list(plan_wave(context, "w1", {}, reported=reported).due)

    assert due() == [SEEDS]
    seed_list(context, "w1")
    for stage in SHARD_STAGES:
        assert due() == [SHARD]
        stage(context, "w1", 0)
    assert due() == due(reported=True) == [REPORT]
    trial.crawl()
    assert due() == [REPORT]
    assert plan_wave(context, "w1", {}, reported=True).is_finished


def test_the_table_has_every_stage_in_order():
    assert list(STAGES) == list(Stage)


MB = 10**6
AMPLE = Capacity(working=4, most=68, free_memory=10**12)
WAITS, WORKS = WorkerEffort(0.02, 200 * MB), WorkerEffort(1, 200 * MB)


@pytest.mark.parametrize(
    ("efforts", "capacity", "room"),
    [
        ([], AMPLE, 4),
        ([None] * 4, AMPLE, 0),
        ([WORKS] * 4, AMPLE, 0),
        ([WorkerEffort(0.9, 200 * MB)] * 4, AMPLE, 0),
        ([WORKS] * 9, AMPLE, 0),
        ([WAITS] * 4, AMPLE, 4),
        ([WORKS, WORKS, None, *[WAITS] * 20], AMPLE, 1),
        ([WorkerEffort(0.25, 200 * MB)] * 16, AMPLE, 0),
        ([WAITS] * 67, AMPLE, 1),
        ([WAITS] * 4, AMPLE._replace(most=4), 0),
        ([WAITS] * 4, AMPLE._replace(free_memory=1600 * MB), 2),
        ([WAITS] * 4, AMPLE._replace(free_memory=1199 * MB), 0),
        ([WAITS] * 4 + [None], AMPLE._replace(free_memory=1600 * MB), 1),
        ([WAITS], AMPLE._replace(free_memory=0), 3),
    ],
)
def test_how_many_workers_may_start(efforts, capacity, room):
    assert room_for_workers(efforts, capacity) == room


@given(memory=st.integers(2000, 40_000), size=st.integers(100, 250))
def test_waiting_workers_fill_half_of_the_free_memory_and_no_more(memory, size):
    efforts = []
    while room := room_for_workers(efforts, Capacity(4, 10**6, memory - size * len(efforts))):
        efforts += [WorkerEffort(0, size)] * room
    assert len(efforts) == memory // 2 // size
