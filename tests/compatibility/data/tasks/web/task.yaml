# Sets each key of a web task and of its steps, because the hash omits keys that have their default value.
id: web
request: Add an order form.
baseline: baseline
start: python3 -m http.server $PORT
viewport: {width: 800, height: 600}
history: [{role: user, content: Create a shop.}]
tags: [forms]
setup:
  - goto: /index.html
criteria:
  - The page has a footer.
  - {id: heading, text: The heading is unchanged., claim: visual, preserve: true}
  - id: order
    text: An order can be submitted.
    repeat: true
    given:
      name: {example: Ada, max_length: 20}
      email: {example: ada@example.com, format: email}
      quantity: {example: 2, min: 1, max: 9, step: 0.5}
      size: {example: M, options: [S, M, L]}
    steps:
      - clock: {set: "2027-01-04T07:14"}
      - fill: {label: Name, value: "{{ name }}", exact: true}
      - fill: {placeholder: Email, value: "{{ email }}", within: {css: form, has_text: Order}}
      - fill: {label: Quantity, value: "{{ quantity }}"}
      - select: {label: Size, value: "{{ size }}"}
      - check: {role: checkbox, name: Gift}
      - uncheck: {role: checkbox, nth: 1}
      - hover: {text: Help, position: {x: 1, y: 2}}
      - dblclick: {text: Note, dialog: {answer: Fragile}}
      - press: {key: Enter, dialog: dismiss}
      - drag: {from: {text: Item}, to: {text: Cart}}
      - upload: {label: Note, name: note.txt, content: Fragile}
      - upload: {label: Page, path: baseline/index.html}
      - remember: {text: "Total:", read: number, as: total}
      - click: {role: button, name: Submit}
      - wait: 500
      - clock: {advance: 1000}
      - expect: {text: "Total:", near: "{{ total + quantity }}", tolerance: 0.01}
      - expect: {role: status, contains: Sent}
      - expect: {role: listitem, count: 2}
      - expect: {label: Name, value: "", disabled: false, invalid: false}
      - expect: {role: checkbox, name: Gift, checked: true}
      - expect: {css: h1, read: text, equals: Shop}
      - expect: {css: h1, style: color, not: red}
      - expect_absent: {text: Error}
      - expect_url: {contains: order}
      - expect_download: {contains: Receipt}
      - reload: true
      - back: true
      - viewport: {width: 400, height: 700}
      - look: {claim: The form fits the viewport.}
