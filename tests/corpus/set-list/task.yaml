id: set-list
request: Let me drag songs to the encore, import a song from a file and export the list, and search the catalogue.
baseline: baseline
criteria:
  - id: encore
    text: Any song can be dragged to the encore, and a double click takes it out.
    given:
      song: {example: Aurora, options: [Aurora, Bolero, Cascade, Drift]}
    steps:
      - drag: {from: {role: listitem, has_text: "{{ song }}"}, to: {css: "#encore"}}
      - expect: {css: "#encore li", contains: "{{ song }}", count: 1}
      - hover: {css: "#encore li"}
      - dblclick: {css: "#encore li", position: {x: 10, y: 8}}
      - expect_absent: {css: "#encore li"}
  - id: files
    text: An imported song is in the exported list.
    given:
      song: {example: Night train}
    steps:
      - upload: {label: Import, name: song.txt, content: "{{ song }}"}
      - expect: {text: 5 songs}
      - click: {role: button, name: Export}
      - expect_download: {contains: "{{ song }}"}
  - id: search
    text: Searching by number finds that track, on a phone too.
    given:
      number: {example: 120, min: 100, max: 999}
    steps:
      - viewport: {width: 390, height: 700}
      - fill: {role: searchbox, value: "{{ number }}"}
      - wait: 100
      - expect: {text: "Track {{ number }}", exact: true}
