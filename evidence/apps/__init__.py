"""Prepares a directory as a web app: served unchanged, built and then served, or run as servers."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection
from contextlib import aclosing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from refuto.errors import SandboxError
from refuto.evidence.app_protocol import Restriction, WebApp
from refuto.evidence.apps.app_builder import AppBuilder
from refuto.evidence.apps.directory_cache import DirectoryCache
from refuto.evidence.apps.installers.node_installer import NodeInstaller
from refuto.evidence.apps.launch_plan import LaunchPlan
from refuto.evidence.apps.planning.plan_derivation import derive_plan
from refuto.evidence.apps.planning.project_files import ProjectFiles
from refuto.evidence.apps.planning.stack_detection import list_plan_stacks, list_source_stacks, may_contain_app
from refuto.evidence.apps.preparation_error import AppPreparationError
from refuto.evidence.apps.sandbox_restrictions import UNKNOWN_PLAN
from refuto.evidence.apps.settings import AppSettings
from refuto.evidence.apps.static_app import StaticApp, find_entry_page
from refuto.evidence.apps.warm_server_pool import WarmServerPool
from refuto.evidence.file_tree import hash_files, list_files
from refuto.schema.base_models import compute_sha256
from refuto.schema.stacks import Stack
from refuto.settings import Settings
from refuto.utilities.resource_registry import ResourceRegistry

_NO_APP_MESSAGE = "The submission contains no web app: it has no index.html, and no code of a server.\n"


@dataclass(frozen=True)
class AppPreparation:
    """The result of installing and building an app. Infrastructure failures raise `JudgingError` instead."""

    app: WebApp | None
    """None when the submission does not install, build or start."""
    log: str = ""
    """The output of the commands, without timings or host paths."""
    restriction: Restriction | None = None
    """The restriction that caused the failure. If None, the submission caused it."""
    plan: LaunchPlan | None = None
    has_disallowed_stack: bool = False


@dataclass(frozen=True)
class LaunchOptions:
    """How `prepare_app` chooses a launch plan."""

    plan: LaunchPlan | None = None
    """An archived plan, which is used instead of deriving one."""
    allowed_stacks: Collection[Stack] = ()
    """If empty, any stack is allowed."""
    propose_plan: Callable[[ProjectFiles, str], Awaitable[LaunchPlan | None]] | None = None
    """Called with the files and the log of the failure, if the rules find no plan that starts the app."""


async def prepare_app(
    app_directory: Path,
    start_command: str | None,
    settings: Settings,
    resources: ResourceRegistry,
    options: LaunchOptions | None = None,
) -> AppPreparation:
    """Install and build the app in `app_directory`, and verify that a server app starts.

    `app_directory` is never modified, and must exist for as long as the app is in use.
    """
    options = options or LaunchOptions()
    launcher = _AppLauncher(settings, resources, options.allowed_stacks)
    try:
        files = await asyncio.to_thread(lambda: ProjectFiles(list_files(app_directory)))
        plan = options.plan or await asyncio.to_thread(derive_plan, files, start_command)
        preparation = await launcher.execute_plan(plan, files)
        if preparation.restriction == UNKNOWN_PLAN and options.propose_plan and not start_command:
            proposal = await options.propose_plan(files, preparation.log)
            return await launcher.execute_plan(proposal, files) if proposal else preparation
        return preparation
    except AppPreparationError as failure:
        return AppPreparation(None, str(failure), failure.restriction)
    except OSError as error:
        launcher.cache.require_free_space()
        raise SandboxError(f"The app could not be prepared: {error}") from error


async def install_published_package(name: str, version: str, settings: Settings) -> Path | None:
    """Install an npm package from the operator's registry. Return its directory, or None if the install fails."""
    app_settings = AppSettings()
    cache = DirectoryCache(settings.cache_dir, app_settings.app_cache_mb)
    installer = NodeInstaller(cache, app_settings.create_limits(app_settings.build_seconds))
    try:
        return (await installer.install_packages({name: version})).directory / "node_modules" / name
    except AppPreparationError:
        return None


class _AppLauncher:
    def __init__(self, settings: Settings, resources: ResourceRegistry, allowed_stacks: Collection[Stack]) -> None:
        self._settings, self._resources, self._allowed_stacks = AppSettings(), resources, allowed_stacks
        self.cache = DirectoryCache(settings.cache_dir, self._settings.app_cache_mb)

    async def execute_plan(self, plan: LaunchPlan | None, files: ProjectFiles) -> AppPreparation:
        """Execute `plan`. If it is None, report whether the submission has no app or one that Refuto cannot start."""
        stacks = list_plan_stacks(plan) if plan else list_source_stacks(files)
        is_task_plan = plan is not None and plan.source == "task"
        if self._allowed_stacks and not is_task_plan and (disallowed := stacks.difference(self._allowed_stacks)):
            message = (
                f"The app's stack is {', '.join(sorted(disallowed))}, "
                f"and the task allows only {', '.join(self._allowed_stacks)}.\n"
            )
            return AppPreparation(None, message, plan=plan, has_disallowed_stack=True)
        try:
            if plan is None:
                raise await _create_missing_app_error(files, "")
            content_hash = await asyncio.to_thread(hash_files, dict(files.paths))
            if not plan.has_steps and (page := find_entry_page(files.paths)):
                return AppPreparation(StaticApp(content_hash, files.paths[page]), plan=plan)
            return replace(await self._build_app(plan, files, content_hash), plan=plan)
        except AppPreparationError as failure:
            # A model's commands are not the author's, so their failure is no evidence against the submission.
            restriction = failure.restriction or (UNKNOWN_PLAN if plan and plan.source == "model" else None)
            return AppPreparation(None, str(failure), restriction, plan)

    async def _build_app(self, plan: LaunchPlan, files: ProjectFiles, content_hash: str) -> AppPreparation:
        resources, static_app = self._resources, None
        semaphore = await resources.get_or_open(AppBuilder, lambda: nullcontext(asyncio.Semaphore(os.cpu_count() or 1)))
        build = await AppBuilder(self.cache, self._settings, semaphore).build_app(plan, files, content_hash)
        if build.entry_page:
            static_app = await asyncio.to_thread(
                StaticApp, content_hash, build.entry_page, build.node_modules_directory
            )
        if plan.servers:
            from refuto.evidence.apps.server_app import ServerApp
            from refuto.evidence.apps.server_instance import ServerInstance

            pool = await resources.get_or_open(WarmServerPool, lambda: aclosing(WarmServerPool[ServerInstance]()))
            key = compute_sha256(content_hash + plan.model_dump_json())
            app = ServerApp(key, build, static_app, self.cache, self._settings, pool)
            await app.verify_startup()
            return AppPreparation(app, build.result.log)
        if static_app is None:
            raise await _create_missing_app_error(files, build.result.log)
        return AppPreparation(static_app, build.result.log)


async def _create_missing_app_error(files: ProjectFiles, log: str) -> AppPreparationError:
    if await asyncio.to_thread(may_contain_app, files):
        return AppPreparationError(log, UNKNOWN_PLAN)
    return AppPreparationError(log + _NO_APP_MESSAGE)
