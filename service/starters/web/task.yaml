# yaml-language-server: $schema=task.schema.json
id: greeter
request: Ask for my name, and greet me by it when I press Greet.
# baseline: baseline       # the app before the edit, if the request is for one
# start: npm start         # for a server app; it listens on $PORT
criteria:
  - id: greeting
    text: Greet shows a greeting with the name that was typed.
    given: # The judge runs the example, and the refuter tries other values.
      name: {example: Ada}
    steps:
      - fill: {label: Your name, value: "{{ name }}"}
      - click: {role: button, name: Greet}
      - expect: {text: "Hello, {{ name }}!"}
  # A bare sentence needs --model, which writes the steps:
  # - An empty name is not greeted.
