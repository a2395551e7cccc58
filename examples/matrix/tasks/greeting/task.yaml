id: greeting
request: Make Greet show "Hello, " followed by the name that was typed.
baseline: baseline
tags: [forms]
criteria:
  - id: greets
    text: Greet shows the name that was typed.
    given:
      name: {example: Ada}
    steps:
      - fill: {label: Name, value: "{{ name }}"}
      - click: {role: button, name: Greet}
      - expect: {text: "Hello, {{ name }}"}
