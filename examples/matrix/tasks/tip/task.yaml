id: tip
request: 'Make Calculate show "Total: " followed by the bill plus a 15% tip, to the cent.'
baseline: baseline
tags: [forms]
criteria:
  - id: total
    text: Calculate shows the bill plus 15%.
    given:
      bill: {example: 80, min: 1, max: 500, step: 0.01}
    steps:
      - fill: {label: Bill, value: "{{ bill }}"}
      - click: {role: button, name: Calculate}
      - expect: {text: "Total:", near: "{{ bill * 1.15 }}", tolerance: 0.006}
