# Two agent CLIs × two models × three tasks. It needs both CLIs on PATH, ANTHROPIC_API_KEY and OPENAI_API_KEY.
#   refuto rollout examples/matrix/matrix.yaml
tasks: tasks
agents: [opencode, qwen-code]
models: [anthropic:claude-sonnet-5-6, openai:gpt-6.2-sol]
budget: {seconds: 300, turns: 30, cost_usd: 0.50}
