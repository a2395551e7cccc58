const http = require("node:http");
const os = require("node:os");

const page = `<!doctype html>
<title>Sandbox check</title>
<p>DEPLOY_KEY: ${process.env.DEPLOY_KEY ? "set" : "unset"}</p>
<p>Interfaces: ${Object.keys(os.networkInterfaces()).join(", ")}</p>`;

http
  .createServer((request, response) => response.writeHead(200, { "Content-Type": "text/html" }).end(page))
  .listen(process.env.PORT, "127.0.0.1");
