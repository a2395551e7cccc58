# run.py copies this file beside the directory of built tasks.
tasks: [tasks]
agents:
  - name: add-reset
    command: echo '<button onclick="show(0)">Reset</button>' >> index.html
  - name: no-change
    command: "true"
