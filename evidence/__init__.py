"""Evidence collection: the sandbox, app builds, the browser, diffs, and document and media readers."""
