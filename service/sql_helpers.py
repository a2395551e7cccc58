"""Retries transactions during a database outage."""

from sqlalchemy.exc import OperationalError
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

retry_on_database_error = retry(
    retry=retry_if_exception_type(OperationalError), stop=stop_after_delay(120), wait=wait_fixed(1), reraise=True
)
"""Retries a transaction for up to 120 s, so that a database restart does not fail a run in progress."""
