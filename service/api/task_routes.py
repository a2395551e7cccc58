"""Routes that register and list tasks."""

import asyncio
from typing import Annotated

from fastapi import Form, UploadFile

from refuto.api import Page, TaskInfo
from refuto.errors import InputError
from refuto.evidence.submission_unpacker import unpack_submission
from refuto.rubrics.task_loader import load_task
from refuto.service.api.access_control import ADMINS, ALL_ROLES, InjectedContainer, create_guarded_router
from refuto.service.api.shared_parameters import PageCursor, PageLimit, build_page
from refuto.service.api.upload_storage import save_temporary_upload

router = create_guarded_router(prefix="/v1/tasks", tags=["tasks"])


@router.post("", status_code=201, openapi_extra=ADMINS)
async def register_task(
    service: InjectedContainer, file: UploadFile, open: Annotated[bool, Form()] = False
) -> TaskInfo:
    """Register a task from a .zip or .tar.gz of its directory, or from a single task.yaml.

    It becomes the current version of any task with the same id.
    """
    async with service.archive.pin_blobs(), save_temporary_upload(file) as path:
        root = await asyncio.to_thread(unpack_submission, path, path.parent.with_name("task"))
        single_file = root / path.name
        task, directory = await asyncio.to_thread(load_task, single_file if single_file.is_file() else root)
        if task.list_commands():
            raise InputError("A task that specifies a command cannot be uploaded. Register it with `refuto task add`.")
        stored_task = await service.engine.store_task(task, directory)
        return await asyncio.to_thread(service.task_registry.register_task, stored_task, task.request, is_open=open)


@router.get("", openapi_extra=ALL_ROLES)
def list_tasks(service: InjectedContainer, cursor: PageCursor = None, limit: PageLimit = 50) -> Page[TaskInfo]:
    """List the registered tasks, ordered by id."""
    return build_page(service.task_registry.list_tasks(cursor, limit + 1), limit, lambda task: task.id)
