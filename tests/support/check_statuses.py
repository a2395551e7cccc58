"""The statuses of a check."""

PASS, FAIL, ERROR, UNSUPPORTED = "pass", "fail", "evaluator_error", "unsupported"
