id: sandbox-check
request: Serve a page that shows the server's DEPLOY_KEY variable and its network interfaces.
start: node server.js
criteria:
  - id: variables
    text: The server does not receive DEPLOY_KEY.
    steps:
      - expect: {text: "DEPLOY_KEY: unset", exact: true}
  - id: network
    text: The server has only a loopback interface.
    steps:
      - expect: {text: "Interfaces: lo", exact: true}
