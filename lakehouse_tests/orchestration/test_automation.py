import dagster as dg

from lakehouse.examples.retail import project
from lakehouse.orchestration.definitions import definitions_for
from lakehouse_tests.lakes import GOLD, march, sale
from lakehouse_tests.orchestration.dagster_view import QUIET


def carry_out(dagster, requests):
    job = dagster.definitions.resolve_job_def("build_stale")
    return [
        job.execute_in_process(
            QUIET, dagster.instance, tags=request.tags, raise_on_error=False
        ).success
        for request in requests
    ]


def nightly(dagster):
    definitions = dagster.definitions
    context = dg.build_schedule_context(
        dagster.instance, repository_def=definitions.get_repository_def()
    )
    return carry_out(
        dagster, definitions.resolve_schedule_def("nightly").evaluate_tick(context).run_requests
    )


def test_the_schedule_builds_whatever_is_stale_however_old(shop, dagster):
    shop.trade(1)
    assert nightly(dagster) == [True]
    assert nightly(dagster) == []
    shop.deliver(10, sale(9, 1))

    assert nightly(dagster) == [True]
    assert shop.revenue() == {1: 4}
    assert len(dagster.statuses(GOLD)) == 10


def test_a_held_day_is_not_retried_until_something_about_it_changes(shop, dagster):
    shop.spoil(2)
    assert nightly(dagster) == [False]
    assert nightly(dagster) == []
    shop.trade(3)
    assert nightly(dagster) == [True]
    assert dagster.failed(GOLD) == march(2)

    shop.trade(2)
    assert nightly(dagster) == [True]
    assert dagster.failed(GOLD) == ()


def test_a_change_to_a_dimension_leaves_no_false_stale_marks(shop, dagster):
    shop.use(project, start=shop.workspace.project.start, end=shop.workspace.project.end)
    shop.trade(1, 2)
    assert dagster.run("build", *march(1, 10)).success
    shop.land(
        "customers/2011-03-09.csv",
        "CustomerID,ChangedAt,Segment,Country,Deleted",
        "1,2011-03-09 09:00,a,,",
    )

    assert nightly(dagster) == [True]
    assert shop.plan() == {}
    assert dagster.stale() == {}


def test_the_nightly_build_goes_ahead_of_a_backfill_in_dagsters_queue(dagster):
    jobs = [dagster.definitions.resolve_job_def(name) for name in ("build", "build_stale")]
    queue = dagster.instance.get_concurrency_config().run_queue_config
    assert [int(job.tags["dagster/priority"]) for job in jobs] == [-1, 10]
    assert queue.tag_concurrency_limits == [{"key": "dagster/backfill", "limit": 2}]
    assert queue.max_concurrent_runs > 2


def test_the_nightly_schedule_can_be_left_out(shop):
    schedules = definitions_for(shop.workspace, nightly=None).schedules
    assert [schedule.name for schedule in schedules] == ["contracts"]
