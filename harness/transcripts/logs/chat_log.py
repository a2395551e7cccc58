"""Reads a list of chat messages in the format of the OpenAI or the Anthropic API."""

from collections.abc import Iterator
from pathlib import Path

from refuto.harness.transcripts.conversation import Conversation
from refuto.harness.transcripts.logs.message_content import Record, extract_text, list_parts, parse_user_turn
from refuto.harness.transcripts.logs.tool_calls import parse_tool_call
from refuto.harness.transcripts.workspace_events import ReplyWithCode

_USER_ROLES = ("user", "human")
_AGENT_ROLES = ("assistant", "agent", "model", "ai")
_HIDDEN_ROLES = ("system", "developer", "tool", "function")


def parse_chat(record: Record, path: Path, source: str, default_id: str) -> Conversation:
    """Return the conversation of `record`, which has `messages` and optionally `id`, `cwd` and `commit`."""
    messages = record["messages"]
    conversation = Conversation(str(record.get("id", default_id)), source)
    conversation.working_directory, conversation.commit = record.get("cwd"), record.get("commit")
    uses_tools = any(any(_iter_tool_calls(message)) for message in messages)
    for index, message in enumerate(messages):
        if (role := message["role"].strip().lower()) not in _USER_ROLES + _AGENT_ROLES + _HIDDEN_ROLES:
            raise ValueError(f"message {index + 1} has the unknown role {role[:20]!r}")
        if role in _USER_ROLES and (turn := parse_user_turn(message["content"], path.parent)):
            conversation.turns.append(turn)
        elif role in _AGENT_ROLES:
            conversation.add_reply(text := extract_text(message.get("content")))
            if not uses_tools and ("```" in text or "~~~" in text):
                conversation.add_events([ReplyWithCode(text)])
            for call_id, name, arguments in _iter_tool_calls(message):
                result = _find_tool_result(messages, index, call_id)
                output, is_error = extract_text(result.get("content")), bool(result.get("is_error"))
                conversation.add_events(parse_tool_call(name, arguments, output, is_error))
    return conversation


def _iter_tool_calls(message: Record) -> Iterator[tuple[str | None, str, object]]:
    """Yield the id, the name and the arguments of each call."""
    for call in message.get("tool_calls") or filter(None, [message.get("function_call")]):
        function = call.get("function") or call.get("custom") or call
        yield call.get("id"), function["name"], function.get("arguments") or function.get("input")
    for part in list_parts(message.get("content")):
        if part.get("type") == "tool_use":
            yield part.get("id"), part["name"], part["input"]


def _find_tool_result(messages: list[Record], call_index: int, call_id: str | None) -> Record:
    """Return the result of a call, searching only until the next reply, because some logs reuse call ids."""
    for index in range(call_index + 1, len(messages)):
        if messages[index]["role"] == messages[call_index]["role"]:
            break
        for result in (messages[index], *list_parts(messages[index].get("content"))):
            if call_id and call_id in (result.get("tool_call_id"), result.get("tool_use_id")):
                return result
    return {}
