id: tea-timer
request: Add a steeping timer with a slider, a daily reminder, and a cup counter.
baseline: baseline
criteria:
  - id: steep
    text: The timer rings after the chosen minutes, and not before.
    given:
      minutes: {example: 3, min: 2, max: 9}
    steps:
      - clock: {set: "2027-01-04T07:14"}
      - fill: {label: Minutes, value: "{{ minutes }}"}
      - click: {role: button, name: Start}
      - clock: {advance: "{{ minutes * 60000 - 30000 }}"}
      - expect_absent: {text: Tea is ready}
      - clock: {advance: 31000}
      - expect: {text: Tea is ready}
  - id: remind
    text: A reminder can be set for any time of day.
    given:
      at: {example: "16:30", format: time}
    steps:
      - fill: {label: Remind at, value: "{{ at }}"}
      - click: {role: button, name: Set reminder}
      - expect: {text: "Daily at {{ at }}"}
  - id: cups
    text: Each press of Add cup counts one more.
    repeat: true
    steps:
      - remember: {css: "#cups", as: before, read: number}
      - click: {role: button, name: Add cup}
      - expect: {css: "#cups", near: "{{ before + 1 }}", tolerance: 0.1}
