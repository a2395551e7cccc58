onmessage = event => postMessage(`Daily at ${event.data}`);
