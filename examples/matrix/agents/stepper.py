"""A step protocol adapter that reads the state from stdin, and prints the next action."""

import json
import sys

from chat import call_model

state = json.load(sys.stdin)
question = f"{state['instruction']}\n\nYour steps so far:\n{json.dumps(state['history'])}"
print(call_model(state["system_prompt"], question))
