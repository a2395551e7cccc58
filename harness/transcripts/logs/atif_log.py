"""Reads an ATIF trajectory."""

from datetime import datetime
from pathlib import Path

from refuto.harness.transcripts.conversation import Conversation
from refuto.harness.transcripts.logs.message_content import Record, parse_user_turn
from refuto.harness.transcripts.logs.tool_calls import parse_tool_call
from refuto.schema.trajectory import Trajectory, extract_message_text
from refuto.utilities.text_formatting import replace_surrogates


def parse_trajectory(record: Record, path: Path, source: str, default_id: str) -> Conversation:
    trajectory = Trajectory.model_validate(record)
    conversation = Conversation(trajectory.session_id or default_id, source)
    if timestamp := next((step.timestamp for step in trajectory.steps if step.timestamp), None):
        conversation.started_at = datetime.fromisoformat(timestamp)
    for step, step_record in zip(trajectory.steps, record["steps"], strict=True):
        if step.source == "user" and (turn := parse_user_turn(step_record.get("message"), path.parent)):
            conversation.turns.append(turn)
        elif step.source == "agent":
            conversation.add_reply(replace_surrogates(extract_message_text(step.message)))
            results = step.observation.results if step.observation else []
            outputs = {result.source_call_id: extract_message_text(result.content) for result in results}
            for call in step.tool_calls or ():
                output = outputs.get(call.tool_call_id, outputs.get(None, ""))
                conversation.add_events(parse_tool_call(call.function_name, call.arguments, output))
    return conversation
