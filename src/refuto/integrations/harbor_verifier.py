"""A Harbor verifier. It runs on the host, so neither the token nor the criteria enter the agent's container."""

import asyncio
import inspect
import json
import tempfile
from pathlib import Path, PurePosixPath
from typing import Any

from harbor.models.task.verifier_mode import resolve_effective_verifier_env_config
from harbor.models.verifier.result import VerifierResult
from harbor.verifier.base import BaseVerifier

from refuto.api import RunDetail
from refuto.errors import InputError, JudgingError
from refuto.integrations.container_archive import ContainerArchive
from refuto.integrations.remote_judge import RemoteJudge, format_explanation, get_numeric_scores, is_service_outage


class RefutoVerifier(BaseVerifier):
    """Judges a directory of the agent's container, or its collected copy if the verifier has a separate container.

    Args:
        path: The directory to judge, in the container.
        task_id: The id of a registered task. Defaults to the last component of the Harbor task's name.
        **arguments: The arguments of Harbor's `BaseVerifier`, and the options of `RemoteJudge`.
    """

    def __init__(self, *, path: str = "/app", task_id: str | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        base_parameters = inspect.signature(BaseVerifier.__init__).parameters
        options = {name: value for name, value in arguments.items() if name not in base_parameters}
        self._judge = RemoteJudge(task=task_id or self.task.name.rpartition("/")[2], **options)
        self._path = path

    async def verify(self) -> VerifierResult:
        """Judge the directory, and write the run id and explanation to `reward-details.json`.

        Returns:
            The selected score as `reward`, and every numeric score under its own name. If judging failed, `reward` is 0
            and `unscored` is 1, because Harbor leaves a trial without rewards out of the job's mean.

        Raises:
            JudgingError: The service was unavailable. Harbor records an error and no reward for the trial.
            InputError: The options or the token are invalid, or a separate container does not receive the directory.
        """
        try:
            run = await self._judge_directory()
            rewards = {"reward": self._judge.get_score(run), **get_numeric_scores(run)}
            details = {"run": run.id, "explanation": format_explanation(run)}
        except JudgingError as error:
            if is_service_outage(error):
                raise
            rewards = {"reward": 0, "unscored": 1}
            details = {"error_code": error.error_code, "explanation": str(error)}
        details_path = self.trial_paths.verifier_dir / "reward-details.json"
        # The container can write to this directory, and may have created a symlink with this name.
        details_path.unlink(missing_ok=True)
        with details_path.open("x", encoding="utf-8") as file:
            json.dump(details, file, indent=2)
        return VerifierResult(rewards=rewards)

    async def _judge_directory(self) -> RunDetail:
        self._validate_collected_artifact()
        with tempfile.TemporaryDirectory() as temporary_directory:
            archive_path = Path(temporary_directory, "submission.tar.gz")
            await self._download_archive(archive_path)
            return await asyncio.to_thread(self._judge.judge_source, archive_path)

    def _validate_collected_artifact(self) -> None:
        """Raise if the verifier has a separate container, and Harbor did not copy the agent's directory into it."""
        step = next((step for step in self.task.config.steps or () if step.name == self.step_name), None)
        if resolve_effective_verifier_env_config(self.task.config, step) is None:
            return
        manifest_path = self.trial_paths.artifacts_manifest_path
        if step and (step_manifest_path := self.trial_paths.step_artifacts_manifest_path(step.name)).exists():
            manifest_path = step_manifest_path
        statuses = {
            entry["status"]
            for entry in json.loads(manifest_path.read_bytes())
            if entry.get("service") in (None, "main") and PurePosixPath(self._path).is_relative_to(entry["source"])
        }
        if not statuses:
            raise InputError(
                f"The task {self.task.name} is verified in a separate container, and {self._path} is not in its "
                f'`artifacts`. Add `artifacts = ["{self._path}"]` to its task.toml, or set `path` to an artifact.'
            )
        if statuses.isdisjoint({"ok", "empty"}):
            raise JudgingError(f"Harbor could not collect {self._path} from the agent's container. See trial.log.")

    async def _download_archive(self, destination: Path) -> None:
        # Harbor's own directory download extracts on the host, and fails on an absolute symbolic link.
        archive = ContainerArchive(self._path)
        try:
            result = await self.environment.exec(archive.create_command, user="root")
            archive.validate_result(result.return_code, (result.stdout or "") + (result.stderr or ""))
            await self.environment.download_file(archive.path, destination)
        finally:
            await self.environment.exec(archive.delete_command, user="root")
