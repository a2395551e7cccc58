"""Decides which of the connections that a sandbox refused were to a service that the app may depend on."""

import re
from collections.abc import Collection

from refuto.errors import DEPENDENCY_UNAVAILABLE
from refuto.evidence.app_protocol import Restriction
from refuto.evidence.sandbox.refusal_observer import NetworkRefusals

SERVICES_BY_PORT = {
    **dict.fromkeys((5432, 5433, 5434, 6432), "PostgreSQL"),
    **dict.fromkeys((3306, 3307), "MySQL"),
    **dict.fromkeys((27017, 27018), "MongoDB"),
    **dict.fromkeys((6379, 6380), "Redis"),
    **dict.fromkeys((54321, 54322), "Supabase"),
    **dict.fromkeys((25, 465, 587, 1025), "SMTP"),
    1433: "SQL Server",
    1521: "Oracle",
    1883: "MQTT",
    5672: "RabbitMQ",
    5984: "CouchDB",
    6333: "Qdrant",
    7687: "Neo4j",
    7700: "Meilisearch",
    9042: "Cassandra",
    9092: "Kafka",
    9200: "Elasticsearch",
    11211: "Memcached",
    11434: "Ollama",
    26257: "CockroachDB",
}
"""A refused connection to any other port is the app's own defect, such as a proxy with the wrong port."""
_INCIDENTAL_HOST_PATTERN = re.compile(
    r"(?:^|[.-])(?:registry|pypi|telemetry|analytics|checkip|checkpoint|fonts?|fontsource|fontshare|sentry)[.-]"
    r"|(?:^|\.)(?:gradio\.app|streamlit\.io|nextjs\.org|nuxt\.com|astro\.build|deno\.land|localhost|arpa|sandbox)$"
)
"""The hosts that frameworks look up for updates, usage statistics and fonts, and work without."""


def detect_withheld_service(refusals: NetworkRefusals, listening_ports: Collection[int] = ()) -> Restriction | None:
    """Return the restriction that `refusals` show, or None. A port in `listening_ports` was only slow to open."""
    if port := min(refusals.ports.difference(listening_ports), default=None):
        return Restriction(
            DEPENDENCY_UNAVAILABLE,
            f"The app tried to connect to {SERVICES_BY_PORT[port]} on port {port}, and the sandbox has no such server. "
            "Ask for an embedded database, or start the server in the task's `start`.",
        )
    if host := next((host for host in refusals.hosts if not _INCIDENTAL_HOST_PATTERN.search(host)), None):
        return Restriction(
            DEPENDENCY_UNAVAILABLE,
            f"The app's build or server tried to reach {host}, and has no network. Bundle what it fetches.",
        )
    return None
