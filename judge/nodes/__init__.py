"""The nodes of the pipeline graph. Each reads the state and returns an update; `judge.graph` connects them."""
