# Planned but never run: the model URL is not called.
tasks: [tasks/web, tasks/files, tasks/package]
agents:
  - {name: command, command: "true", env: {MODE: example}, models: []}
  - {name: steps, harness: steps, command: cat}
models: [{model: "compatible:example", name: example, base_url: "http://127.0.0.1:8080/v1"}]
conditions: [clean, as-published, insufficient, unstable, noisy-low]
budget: {turns: 20}
seed: 3
allow_hosts: [registry.example]
