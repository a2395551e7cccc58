"""Setup for pages whose examples start `refuto serve` themselves."""

from tests.support.postgres_cluster import find_free_port


def use_free_service_port(runner):
    """Replace the default port 8000 with a free one, in the page's commands and for the Python client."""
    port = find_free_port()
    runner.replacements["refuto serve "] = f"refuto serve --port {port} "
    runner.replacements["127.0.0.1:8000"] = f"127.0.0.1:{port}"
    runner.environment["REFUTO_URL"] = f"http://127.0.0.1:{port}"
