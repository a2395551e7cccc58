id: quiz-card
request: Add a hint, a way to reveal the answer, and a way to flag the question.
baseline: baseline
criteria:
  - id: hint
    text: Hint shows a hint.
    steps:
      - click: {role: button, name: Hint}
      - expect: {text: It is not Sydney}
  - id: answer
    text: Reveal shows the answer.
    steps:
      - click: {role: button, name: Reveal}
      - expect: {text: The capital is Canberra}
  - id: flag
    text: Ticking Flag marks the question, and clearing it takes the mark away.
    steps:
      - check: {label: Flag}
      - expect: {text: Marked for review}
      - uncheck: {label: Flag}
      - expect_absent: {text: Marked for review}
