"""The registry of tasks that accept submissions."""

from sqlalchemy import Connection, Engine, literal, select

from refuto.api import TaskInfo
from refuto.archive.database import build_insert
from refuto.archive.service_tables import open_runs
from refuto.archive.service_tables import registered_tasks as tasks
from refuto.errors import NotFoundError
from refuto.schema.run import Job, StoredTask


class TaskRegistry:
    """Stores every version of each task. New runs use the most recently registered version.

    A run is open if its task version was open when it was submitted, and has not been closed since. Opening a task
    therefore discloses no earlier run.
    """

    def __init__(self, database: Engine) -> None:
        self._database = database

    def register_task(self, task: StoredTask, request: str, *, is_open: bool) -> TaskInfo:
        info = TaskInfo(id=task.id, kind=task.kind, request=request, open=is_open, rubric_hash=task.rubric_hash)
        values = {"current": True, "open": is_open, "stored": task.model_dump_json(), "info": info.model_dump_json()}
        with self._database.begin() as connection:
            connection.execute(tasks.update().where(tasks.c.id == task.id).values(current=False))
            statement = build_insert(connection, tasks).values(id=task.id, spec=task.spec, tree=task.tree, **values)
            connection.execute(statement.on_conflict_do_update(index_elements=["id", "spec", "tree"], set_=values))
            if not is_open:
                connection.execute(open_runs.delete().filter_by(task_spec=task.spec, task_tree=task.tree))
        return info

    def get_current_version(self, task_id: str) -> StoredTask:
        with self._database.connect() as connection:
            stored_json = connection.scalar(select(tasks.c.stored).where(tasks.c.id == task_id, tasks.c.current))
        if stored_json is None:
            raise NotFoundError(f"No task {task_id!r} is registered. /v1/tasks lists them.")
        return StoredTask.model_validate_json(stored_json)

    def list_tasks(self, after_id: str | None = None, limit: int | None = None) -> list[TaskInfo]:
        query = select(tasks.c.info).where(tasks.c.current, tasks.c.id > (after_id or "")).order_by(tasks.c.id)
        with self._database.connect() as connection:
            return [TaskInfo.model_validate_json(info) for info in connection.scalars(query.limit(limit))]


def copy_open_flag(connection: Connection, job: Job) -> None:
    """Show the details of a new submission's run to its submitter, if its task version is open."""
    source = select(literal(job.id), tasks.c.spec, tasks.c.tree).where(
        tasks.c.id == job.task.id, tasks.c.spec == job.task.spec, tasks.c.tree == job.task.tree, tasks.c.open
    )
    connection.execute(open_runs.insert().from_select(open_runs.c.keys(), source.with_for_update(read=True)))
