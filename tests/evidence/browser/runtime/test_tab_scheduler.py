"""Slot assignment in `TabScheduler`."""

import asyncio
import random

import pytest

from refuto.evidence.browser.runtime.tab_scheduler import TabScheduler


class SchedulerDriver:
    """Starts named tasks that hold a scheduler slot until they are cancelled."""

    def __init__(self, size):
        self.scheduler, self.tasks, self.active_names = TabScheduler(size), {}, set()

    def start_tasks(self, *names):
        for name in names:
            self.tasks[name] = asyncio.create_task(self._hold_slot(name))

    async def _hold_slot(self, name):
        async with self.scheduler.acquire_slot(real_time=name.startswith("real_time")):
            self.active_names.add(name)
            try:
                await asyncio.Future()
            finally:
                self.active_names.remove(name)

    async def cancel_tasks(self, *names):
        cancelled_tasks = [self.tasks.pop(name) for name in names]
        for task in cancelled_tasks:
            task.cancel()
        await asyncio.gather(*cancelled_tasks, return_exceptions=True)
        for _ in range(3):
            await asyncio.sleep(0)


@pytest.mark.parametrize("first", ["real_time", "virtual_time"])
async def test_burst_of_one_kind_yields_half_of_slots_to_other_kind(first):
    driver, other = SchedulerDriver(4), "virtual_time" if first == "real_time" else "real_time"
    driver.start_tasks(*(f"{kind} {number}" for kind in (first, other) for number in range(8)))
    await driver.cancel_tasks()
    assert driver.active_names == {f"{first} {number}" for number in range(4)}
    await driver.cancel_tasks(*driver.active_names)
    assert driver.active_names == {f"{first} 4", f"{first} 5", f"{other} 0", f"{other} 1"}
    await driver.cancel_tasks(*driver.tasks)


@pytest.mark.parametrize("seed", range(20))
async def test_random_cancellations_leave_no_slot_unused(seed):
    rng = random.Random(seed)
    driver = SchedulerDriver(size := rng.randint(1, 5))
    for number in range(100):
        driver.start_tasks(
            *(f"{rng.choice(['real_time', 'virtual_time'])} {number}.{index}" for index in range(rng.randint(0, 4)))
        )
        await driver.cancel_tasks(*rng.sample(sorted(driver.tasks), min(len(driver.tasks), rng.randint(0, 3))))
        assert len(driver.active_names) == min(size, len(driver.tasks))
    await driver.cancel_tasks(*driver.tasks)
