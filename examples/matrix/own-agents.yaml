# Two small agents of our own, for any Chat Completions server. They need nothing installed.
#   refuto rollout examples/matrix/own-agents.yaml --agent-base-url http://localhost:8080/v1 \
#     --agent-model compatible:FIRST --agent-model compatible:SECOND
tasks: tasks
agents:
  - name: one-shot
    folder: agents
    command: python3 /agent/one_shot.py
  - name: stepper
    harness: steps
    folder: agents
    command: python3 /agent/stepper.py
budget: {seconds: 300, turns: 20}
