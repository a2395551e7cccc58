"""Redacts the messages, attachments and workspaces of a conversation together, so that they stay consistent."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from refuto.evidence.secrets.file_rewriter import FileContent, FileRewriter
from refuto.evidence.secrets.secret_redactor import SecretRedactor
from refuto.harness.transcripts.conversation import Conversation, Turn
from refuto.harness.transcripts.personal_details import PersonalDetailRedactor
from refuto.harness.transcripts.workspaces.workspace_files import FileVersion, read_workspace, write_workspace
from refuto.harness.transcripts.workspaces.workspace_replay import (
    DEFAULT_ROOT,
    UnknownState,
    WorkspaceStates,
    find_root,
)
from refuto.schema.base_models import compute_sha256

_MESSAGE_NAME = "message.txt"
_GENERATED_FILE_PATTERN = re.compile(r"(?:[.-]lock(?:\.json|\.yaml)?|\.min\.(?:js|css)|\.map)$")
_PROSE_SUFFIXES = (".txt", ".md", ".rst", ".csv", ".tsv", ".eml")

NamedContent = tuple[str, bytes]


@dataclass(frozen=True)
class RedactedConversation:
    """The only form of a conversation that is sent to a model or written to a task."""

    turns: list[Turn]
    """Their events are not redacted."""
    states: WorkspaceStates
    redaction_counts: Counter[str] = field(default_factory=Counter)
    """By kind, the number of different personal details, and of texts with a secret."""

    def list_contents(self) -> list[NamedContent]:
        """Return each different message, attachment and version of a file. Messages are named like a text file."""
        texts = [text for turn in self.turns for text in (turn.message, *turn.replies)]
        attachments = [(item.name, item.content) for turn in self.turns for item in turn.attachments if item.content]
        workspaces = [state for state in self.states if not isinstance(state, UnknownState)]
        files = ((name, version.content) for workspace in workspaces for name, version in workspace.items())
        return list(
            dict.fromkeys([*((_MESSAGE_NAME, text.encode(errors="replace")) for text in texts), *attachments, *files])
        )

    def rewrite_contents(self, rewrite: Callable[[str, bytes], bytes]) -> "RedactedConversation":
        """Return a copy in which `rewrite` has been applied to each item of `list_contents`."""
        rewrite_once = cache(rewrite)

        def rewrite_turn(turn: Turn) -> Turn:
            message, *replies = (
                rewrite_once(_MESSAGE_NAME, text.encode(errors="replace")).decode(errors="replace")
                for text in (turn.message, *turn.replies)
            )
            items = [
                replace(item, content=item.content and rewrite_once(item.name, item.content))
                for item in turn.attachments
            ]
            return replace(turn, message=message, attachments=items, replies=replies)

        turns = list(map(rewrite_turn, self.turns))
        states = [
            state
            if isinstance(state, UnknownState)
            else {name: replace(file, content=rewrite_once(name, file.content)) for name, file in state.items()}
            for state in self.states
        ]
        return RedactedConversation(turns, states, self.redaction_counts.copy())

    def rewrite_texts(self, rewrite: Callable[[str], str]) -> "RedactedConversation":
        """Return a copy in which `rewrite` has been applied to all text, including that in office documents."""

        def rewrite_member(member: FileContent) -> bytes:
            if not member.is_text or is_generated_file(member.path):
                return member.data
            return rewrite(member.data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

        return self.rewrite_contents(lambda name, content: FileRewriter(rewrite_member).rewrite_file(name, content))


def is_generated_file(name: str) -> bool:
    return bool(_GENERATED_FILE_PATTERN.search(name))


def redact_conversation(conversation: Conversation, states: WorkspaceStates, keep_files: bool) -> RedactedConversation:
    """Replace secrets, the personal details that a pattern recognizes, and the path of the workspace.

    Args:
        keep_files: If false, each file's content is replaced by its hash, which is much faster for a large workspace.

    Raises:
        SubmissionError: There are too many secrets.
    """
    redacted = _redact_secrets(RedactedConversation(conversation.turns, states))
    contents = redacted.list_contents()
    redactor = PersonalDetailRedactor(
        data.decode(errors="replace") for name, data in contents if name.lower().endswith(_PROSE_SUFFIXES)
    )
    if not keep_files:
        hashed = RedactedConversation([], redacted.states).rewrite_contents(
            lambda _, data: compute_sha256(data).encode()
        )
        redacted = replace(redacted, states=hashed.states)
    root = conversation.working_directory or find_root(conversation)
    if len(re.findall(r"[/\\]", root)) > 1:
        root_pattern = re.compile(rf"(?<![\w.]){re.escape(root)}(?![\w-])")
        messages = RedactedConversation(redacted.turns, []).rewrite_texts(partial(root_pattern.sub, DEFAULT_ROOT))
        redacted = replace(redacted, turns=messages.turns)
    redacted = redacted.rewrite_texts(redactor.redact_text)
    redacted.redaction_counts.update(redactor.counts)
    return redacted


def _redact_secrets(conversation: RedactedConversation) -> RedactedConversation:
    """Redact all contents as one directory, so that a value in a .env file is also replaced in a message."""
    paths = {content: f"{index}/{content[0]}" for index, content in enumerate(conversation.list_contents())}
    original_files = {path: FileVersion(data) for (_, data), path in paths.items()}
    with tempfile.TemporaryDirectory(prefix="refuto-") as temporary_directory:
        write_workspace(original_files, directory := Path(temporary_directory))
        redactions = SecretRedactor().redact_directory(directory)
        files = read_workspace(directory, original_files) if redactions else original_files
    redacted = conversation.rewrite_contents(lambda name, data: files[paths[name, data]].content)
    redacted.redaction_counts.update(kind for redaction in redactions for kind in redaction.kinds)
    return redacted
