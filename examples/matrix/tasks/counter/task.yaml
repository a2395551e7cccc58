id: counter
request: Add a Reset button that sets the count back to 0.
baseline: baseline
tags: [state]
criteria:
  - id: reset
    text: Reset sets the count back to 0.
    steps:
      - click: {role: button, name: Add one}
      - expect: {text: "Count: 1"}
      - click: {role: button, name: Reset}
      - expect: {text: "Count: 0"}
  - id: add
    text: Add one still counts up.
    preserve: true
    steps:
      - click: {role: button, name: Add one}
      - expect: {text: "Count: 1"}
