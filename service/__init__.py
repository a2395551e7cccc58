"""Entry points: the command line, HTTP API, HTML pages, job queue and workers."""
