"""The service's HTML pages. They are read-only: their forms call the API, so all writes pass the same checks."""
