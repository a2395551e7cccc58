import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from refuto.models.job_slot import hold_job_slot, suspend_job_slot


async def test_all_jobs_can_wait_at_once_with_one_slot():
    semaphore, barrier = asyncio.Semaphore(1), asyncio.Barrier(10)

    async def wait_for_batch():
        async with suspend_job_slot():
            return await barrier.wait()

    async def run_job():
        async with hold_job_slot(semaphore):
            return await asyncio.gather(wait_for_batch(), wait_for_batch())

    results = await asyncio.wait_for(asyncio.gather(*(run_job() for _ in range(5))), 10)
    assert sorted(index for pair in results for index in pair) == list(range(10))


@settings(max_examples=25)
@given(st.lists(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=3), max_size=3), max_size=5))
def test_at_most_two_jobs_work_at_once_and_every_slot_is_released(delays_by_job):
    working_jobs = []

    async def yield_control(count):
        for _ in range(count):
            await asyncio.sleep(0)

    async def run_sample(job_index, delays):
        for delay in delays:
            async with suspend_job_slot():
                await yield_control(delay)
            working_jobs.append(job_index)
            assert len(set(working_jobs)) <= 2
            await yield_control(5 - delay)
            working_jobs.remove(job_index)

    async def run_job(semaphore, job_index, samples):
        async with hold_job_slot(semaphore):
            await asyncio.gather(*(run_sample(job_index, delays) for delays in samples))

    async def run_jobs():
        semaphore = asyncio.Semaphore(2)
        await asyncio.gather(*(run_job(semaphore, *job) for job in enumerate(delays_by_job)))
        await semaphore.acquire()
        await semaphore.acquire()
        assert semaphore.locked()

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(asyncio.wait_for(run_jobs(), 10))
