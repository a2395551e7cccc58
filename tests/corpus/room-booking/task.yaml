id: room-booking
request: Add a booking form, a newsletter form that checks the address, and a switch for large text.
baseline: baseline
criteria:
  - id: book
    text: Booking confirms the room, the day and the phone number.
    given:
      room: {example: Attic, options: [Attic, Garden, Library]}
      day: {example: "2027-03-15", format: date}
      phone: {example: "555 010 0199", format: phone}
    steps:
      - select: {label: Room, value: "{{ room }}"}
      - fill: {label: Day, value: "{{ day }}"}
      - fill: {label: Phone, value: "{{ phone }}"}
      - expect: {label: Phone, value: "{{ phone }}"}
      - click: {role: button, name: Book, exact: true}
      - expect: {text: "Booked {{ room }} on {{ day }} for {{ phone }}"}
  - id: subscribe
    text: Subscribe is off for a bad address, and takes a good one.
    given:
      email: {example: kim@example.com, format: email}
    steps:
      - fill: {label: Email, value: nonsense}
      - expect: {label: Email, invalid: true}
      - expect: {role: button, name: Subscribe, disabled: true}
      - fill: {label: Email, value: "{{ email }}"}
      - click: {role: button, name: Subscribe}
      - expect: {text: "News goes to {{ email }}"}
  - id: large
    text: Large text changes the size of the heading.
    steps:
      - remember: {css: h1, as: size, style: font-size}
      - check: {label: Large text}
      - expect: {label: Large text, checked: true}
      - expect: {css: h1, style: font-size, not: "{{ size }}"}
