id: guest-list
request: Greet guests, let them sign, and let them reserve a seat.
baseline: baseline
criteria:
  - id: greet
    text: Enter shows a greeting.
    steps:
      - click: {role: button, name: Enter}
      - expect: {text: Welcome to the party}
  - id: sign
    text: A typed name is shown as the signature.
    steps:
      - fill: {label: Guest, value: Marta}
      - expect: {text: Signed by Marta}
  - id: seat
    text: Reserve confirms a seat.
    steps:
      - click: {role: button, name: Reserve}
      - expect: {text: Seat reserved}
