import pytest
import trio
import trio.testing

from niceeval_core.usercode.background import invocation_nursery, open_invocation_nursery


async def serve(log):
    try:
        await trio.sleep_forever()
    finally:
        log.append("task ended")


async def test_in_a_run_a_task_outlives_its_block_and_ends_with_the_invocation():
    log = []
    async with open_invocation_nursery():
        async with invocation_nursery() as first:
            first.start_soon(serve, log)
        await trio.testing.wait_all_tasks_blocked()
        async with invocation_nursery() as second:
            assert (second, log) == (first, [])
    assert log == ["task ended"]


async def test_outside_a_run_a_task_ends_with_its_block_even_a_cancelled_one():
    log = []
    with trio.CancelScope() as scope:
        async with invocation_nursery() as nursery:
            nursery.start_soon(serve, log)
            scope.cancel()
            with trio.CancelScope(shield=True):
                await trio.testing.wait_all_tasks_blocked()
            log.append("cleaned up")
            await trio.sleep_forever()
    assert (log, scope.cancelled_caught) == (["cleaned up", "task ended"], True)


@pytest.mark.parametrize("error", [LookupError(), ExceptionGroup("", [OSError(), KeyError()])])
async def test_the_blocks_error_comes_out_as_it_was_raised(error):
    with pytest.raises(type(error)) as raised:
        async with invocation_nursery():
            raise error
    assert str(raised.value) == str(error)
    assert "nursery" not in str(raised.value.__context__)


async def test_a_task_that_raises_ends_the_invocation_with_its_error():
    async def fail():
        raise LookupError

    with pytest.RaisesGroup(LookupError):
        async with open_invocation_nursery(), invocation_nursery() as nursery:
            nursery.start_soon(fail)
            await trio.sleep_forever()


async def test_another_trio_run_on_a_thread_gets_a_nursery_of_its_own():
    async def ask():
        async with invocation_nursery() as nursery:
            return nursery

    async with open_invocation_nursery():
        assert await trio.to_thread.run_sync(trio.run, ask) is not await ask()
