"""A conversation, independent of its log format: what the user sent and saw, and what changed the files."""

from dataclasses import dataclass, field
from datetime import datetime

from refuto.harness.transcripts.workspace_events import WorkspaceEvent
from refuto.schema.base_models import compute_sha256


@dataclass(frozen=True)
class Attachment:
    """A file that a user sent with a message."""

    name: str
    content: bytes | None
    """None if the log only refers to the file."""


@dataclass
class Turn:
    """One user message, and everything that happened before the next one."""

    message: str
    attachments: list[Attachment] = field(default_factory=list)
    replies: list[str] = field(default_factory=list)
    """The agent's messages that were displayed."""
    events: list[WorkspaceEvent] = field(default_factory=list)
    is_rewound: bool = False
    """Whether the user later removed this turn from the conversation."""

    def format_comparison_text(self) -> str:
        """Return the text by which duplicates are detected. Attachments weigh about as much as the message."""
        hashes = [compute_sha256(attachment.content or attachment.name)[:16] for attachment in self.attachments]
        repeat_count = min(len(self.message) // 5 + 1, 200)
        return " ".join([self.message, *(f"{value}{index}" for value in hashes for index in range(repeat_count))])


@dataclass
class Conversation:
    """One session of a user with an agent."""

    id: str
    source: str
    """The log's path, followed by the line number if the log has several conversations."""
    turns: list[Turn] = field(default_factory=list)
    """In chronological order, including the rewound turns."""
    working_directory: str | None = None
    commit: str | None = None
    """The git commit that was checked out at the start."""
    branch: str | None = None
    started_at: datetime | None = None
    has_uncommitted_changes: bool = False

    def add_reply(self, text: str) -> None:
        """Append `text` to the last turn. A greeting before the first user message is dropped."""
        if self.turns and text.strip():
            self.turns[-1].replies.append(text.strip())

    def add_events(self, events: list[WorkspaceEvent]) -> None:
        if self.turns:
            self.turns[-1].events += events

    def list_active_indices(self) -> list[int]:
        """Return the indices of the turns that were not rewound."""
        return [index for index, turn in enumerate(self.turns) if not turn.is_rewound]
