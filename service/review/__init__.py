"""The review queue: leases, blind labels, adjudication, and label import and export."""
