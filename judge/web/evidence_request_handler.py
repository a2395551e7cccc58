"""Executes the evidence requests that a model makes while it grades a web app."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from refuto.errors import TaskError
from refuto.evidence.documents.document_index import Lookup, run_lookups
from refuto.judge.web.evidence_selection import get_look_screenshots
from refuto.judge.web.source_index import SourceIndex
from refuto.judge.web.witness_executor import WitnessExecutor
from refuto.rubrics.loaders.config_loader import parse_yaml
from refuto.rubrics.tasks.web_task import WebCriterion
from refuto.schema.base_models import InputModel
from refuto.schema.evidence import Evidence, EvidenceStore
from refuto.schema.witness import Witness


# The field names and docstrings are sent to the model as JSON Schema, and are part of the reply cache key.
class Request(InputModel):
    """Something to do or to show you."""

    action: Literal["witness", "open", "read", "search", "attachment"]
    criterion: str
    """The id of the criterion that it serves."""
    body: str


class EvidenceRequestHandler:
    """Executes requests. An invalid or unsatisfiable request returns an error note, which proves no claim."""

    def __init__(
        self,
        evidence_store: EvidenceStore,
        source_index: SourceIndex,
        criteria: Sequence[WebCriterion],
        executor: WitnessExecutor | None,
    ) -> None:
        self._evidence_store = evidence_store
        self._source_index = source_index
        self._criteria = {criterion.id: criterion for criterion in criteria}
        self._executor = executor

    async def handle_request(self, request: Request) -> Sequence[Evidence]:
        body = request.body.strip()
        match request.action:
            case "read" if body in self._evidence_store and self._evidence_store[body].kind != "attribution":
                return [self._evidence_store[body]]
            case "read":
                chunks = await asyncio.to_thread(self._source_index.read_file, body)
                return chunks or self._add_error_note(request, "There is no such text file or evidence.")
            case "search":
                return [await asyncio.to_thread(self._source_index.search_text, body)]
            case "attachment":
                try:
                    contents_id, action, query = body.split(maxsplit=2)
                    lookup = Lookup.model_validate({"file": contents_id, "action": action, "query": query})
                    return run_lookups(self._evidence_store, lookup)
                except ValueError:
                    return self._add_error_note(
                        request, "Give a contents id, then read, look or search, then parts or words."
                    )
        if self._executor is None:
            return self._add_error_note(request, "The app is not running.")
        if request.action == "open":
            return await self._open_route(self._executor, request)
        return await self._run_witness(self._executor, request)

    async def _open_route(self, executor: WitnessExecutor, request: Request) -> Sequence[Evidence]:
        route = request.body.strip()
        if not route.startswith(("/", "#")) or route.replace("\\", "/").startswith("//"):
            return self._add_error_note(request, "Give a path of the app itself, such as /settings.")
        pages = [item for item in await executor.capture_routes([route]) if item.kind == "page"]
        return [
            item for page in pages for item in (page, *(self._evidence_store[image_id] for image_id in page.pictures))
        ]

    async def _run_witness(self, executor: WitnessExecutor, request: Request) -> Sequence[Evidence]:
        if (criterion := self._criteria.get(request.criterion)) is None:
            return self._add_error_note(request, "No criterion has that id.")
        try:
            document = parse_yaml(request.body, Path("witness"))
            witness = document.validate_as(
                Witness, {"steps": document.data} if isinstance(document.data, list) else None
            )
        except TaskError as error:
            return self._add_error_note(request, f"The witness was not played:\n{error}")
        result = await executor.run_witness(criterion, witness, is_model_authored=True)
        trace = result.trace
        last_frame = [self._evidence_store[image_id] for image_id in trace.pictures[-1:] if not result.passed]
        return [trace, *get_look_screenshots(self._evidence_store, trace), *last_frame]

    def _add_error_note(self, request: Request, message: str) -> list[Evidence]:
        title = f"Your {request.action} request for {request.criterion}"
        return [self._evidence_store.add_evidence("note", title, message)]
