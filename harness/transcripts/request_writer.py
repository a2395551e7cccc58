"""Has a model merge a user's messages into one request. The model never sees the agent's work after the cutoff."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from refuto.harness.transcripts.conversation_cut import ConversationCut
from refuto.harness.transcripts.funnel import CandidateDroppedError
from refuto.harness.transcripts.segmentation import format_paths
from refuto.models.client import ModelClient
from refuto.models.prompt_templates import render_prompt
from refuto.schema.base_models import InputModel
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.model_messages import Message
from refuto.schema.model_spec import ModelSpec
from refuto.schema.task import RelativePath

TaskKind = Literal["web", "files"]
_MAX_DELIVERABLE_COUNT = 10


# The name and the fields are sent to the model as JSON Schema.
class MergedRequest(InputModel):
    self_contained: bool
    request: str
    deliverables: list[RelativePath]


@dataclass(frozen=True)
class TaskRequest:
    """What a task asks for."""

    text: str
    deliverables: list[str]
    """The files that are graded. Empty for a web task."""


async def write_request(cut: ConversationCut, kind: TaskKind, models: ModelClient, spec: ModelSpec) -> TaskRequest:
    """Return the request of `cut`. A single message about a web app is kept as it is.

    Raises:
        CandidateDroppedError: The request cannot be stated without the agent's work.
    """
    if kind == "web" and len(cut.messages) == 1:
        return TaskRequest(cut.messages[0], [])

    def validate_request(merged: MergedRequest) -> None:
        if merged.self_contained and not merged.request.strip():
            raise ValueError("`request` is empty.")
        if merged.self_contained and kind == "files":
            if not 1 <= len(merged.deliverables) <= _MAX_DELIVERABLE_COUNT:
                raise ValueError(f"List from 1 to {_MAX_DELIVERABLE_COUNT} deliverables.")
            for path in merged.deliverables:
                if path not in cut.baseline and not all(part in merged.request for part in PurePosixPath(path).parts):
                    raise ValueError(f"The request must state the path of the new file {path}.")

    prompt = render_prompt(
        "harness.transcripts",
        "messages",
        history=cut.history,
        paths=format_paths(list(cut.baseline)),
        messages=cut.messages,
        has_withheld_attachment=cut.has_withheld_attachment,
        quotations=cut.quotations,
        kind=kind,
    )
    merged = await models.generate_object(
        spec,
        render_prompt("harness.transcripts", "merge").text,
        [Message("user", (prompt.text,))],
        MergedRequest,
        role="request writer",
        call_log=ModelCallLog(),
        validate=validate_request,
    )
    if not merged.self_contained:
        raise CandidateDroppedError("depends_on_solution", "a requirement refers to the agent's work")
    deliverables = list(dict.fromkeys(merged.deliverables)) if kind == "files" else []
    if cut.list_leaks("\n".join([merged.request, *deliverables])):
        raise CandidateDroppedError("depends_on_solution", "the merged request quotes the agent's work")
    return TaskRequest(merged.request.strip(), deliverables)
