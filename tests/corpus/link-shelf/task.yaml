id: link-shelf
request: Let members add links, rename the shelf, and open a help page.
baseline: baseline
setup:
  - fill: {label: Member, value: ada}
  - click: {role: button, name: Sign in}
criteria:
  - id: add
    text: Added links are listed, and kept after a reload.
    repeat: true
    given:
      title: {example: Bread recipe}
      address: {example: "https://example.org/bread", format: url}
    steps:
      - fill: {label: Title, value: "{{ title }}"}
      - fill: {placeholder: Address, value: "{{ address }}"}
      - press: {key: Enter, placeholder: Address}
      - expect: {role: listitem, has_text: "{{ title }}", contains: "{{ address }}"}
      - reload: true
      - expect: {text: "{{ title }}", within: {role: list}}
  - id: rename
    text: Rename asks for a name and shows it; cancelling changes nothing.
    given:
      name: {example: Weekend, max_length: 24}
    steps:
      - click: {role: button, name: Rename, dialog: {answer: "{{ name }}"}}
      - click: {role: button, name: Rename, dialog: dismiss}
      - expect: {css: h2, equals: "{{ name }}"}
  - id: help
    text: Help has its own address, and Back returns to the shelf.
    steps:
      - click: {role: link, name: Help}
      - expect_url: {contains: help}
      - back: true
      - expect: {role: button, name: Rename}
      - goto: /help.html
      - expect: {text: Links stay in this browser}
