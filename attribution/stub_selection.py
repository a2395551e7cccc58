"""Decides what may stand in for a blocked address. Nothing that a stub holds comes from the submission."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from refuto.attribution.attribution_context import AttributionContext
from refuto.attribution.cdn_library_resolver import resolve_library_file
from refuto.attribution.stub_response_generator import generate_stub_responses
from refuto.attribution.url_reference_index import UrlReferenceIndex
from refuto.evidence.apps.static_app import guess_media_type
from refuto.evidence.browser.evidence_facts import BlockedRequestFacts
from refuto.grading.subject import ResponseStub
from refuto.schema.evidence import EvidenceStore

BlockedResourceKind = Literal["script", "image", "data", "other"]

_PLACEHOLDER_IMAGE = b'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="480" style="background:#999"/>'
_NO_OP_SCRIPT_TEMPLATE = """(() => {
  const answer = (_, key) => (key === Symbol.toPrimitive ? () => "" : key === "then" ? undefined : inert);
  const inert = new Proxy(function () {}, { get: answer, apply: () => inert, construct: () => inert });
  for (const name of %s) if (!(name in globalThis)) globalThis[name] = inert;
})();"""
"""Takes any call and does nothing, so it can get an app past a missing script but can supply no feature."""
_KINDS_BY_RESOURCE_TYPE: dict[str, BlockedResourceKind] = {
    "script": "script",
    "image": "image",
    "fetch": "data",
    "xhr": "data",
}
_UNDEFINED_NAME_PATTERN = re.compile(r"([A-Za-z_$][\w$]{0,99}) is not defined")


@dataclass(frozen=True)
class BlockedResource:
    """An address that the app asked for in vain."""

    url: str
    """Without its query."""
    kind: BlockedResourceKind
    undefined_names: frozenset[str]
    """The global names that the page then found undefined."""


@dataclass(frozen=True)
class StubDecision:
    """What to answer at a blocked address, and why; or why nothing."""

    url: str
    reason: str
    media_type: str = ""
    bodies: Sequence[bytes] = ()
    """The replies to try, in order."""
    is_cosmetic: bool = False
    """It can hardly change what the app does."""

    def create_stub(self, body_index: int) -> ResponseStub:
        return ResponseStub(self.url, self.media_type, self.bodies[min(body_index, len(self.bodies) - 1)])


def find_blocked_resources(evidence_store: EvidenceStore, criterion_id: str) -> list[BlockedResource]:
    """What was blocked while a criterion was tried, or while pages were opened for all criteria."""
    resources = []
    for item, facts in evidence_store.list_with_facts(BlockedRequestFacts):
        if facts.blocked_urls and item.criterion in (criterion_id, None):
            undefined_names = frozenset(
                _UNDEFINED_NAME_PATTERN.findall(evidence_store.read_text(item)) if item.is_text else ()
            )
            for url in facts.blocked_urls:
                kind = _KINDS_BY_RESOURCE_TYPE.get(facts.resource_types.get(url, "").lower(), "other")
                resources.append(BlockedResource(re.split("[?#]", url)[0], kind, undefined_names))
    return resources


async def select_stub(
    resource: BlockedResource, url_index: UrlReferenceIndex, context: AttributionContext
) -> StubDecision:
    url = resource.url
    if not url.startswith(("http://", "https://")):
        return StubDecision(url, "not stubbed: only HTTP can be.")
    if library := await resolve_library_file(url, context.subject.context.settings):
        name, body = library
        return StubDecision(
            url, f"stubbed with the public package's own {name}.", guess_media_type(name) or "text/plain", [body]
        )
    sources = url_index.find_referencing_sources(url)
    if not sources:
        return StubDecision(
            url, "not stubbed: neither the task nor the baseline names it, and it is no known public library."
        )
    reference_note = f"named in {', '.join(sources[:3])}"
    if resource.kind == "image":
        return StubDecision(
            url,
            f"{reference_note}; stubbed with a grey picture.",
            "image/svg+xml",
            [_PLACEHOLDER_IMAGE],
            is_cosmetic=True,
        )
    if resource.kind == "script":
        names = _filter_referenced_names(resource.undefined_names, url_index)
        script = (_NO_OP_SCRIPT_TEMPLATE % json.dumps(names)).encode()
        return StubDecision(
            url,
            f"{reference_note}; stubbed with a script that does nothing.",
            "text/javascript",
            [script],
            is_cosmetic=not names,
        )
    if resource.kind == "data":
        origin, bodies = await generate_stub_responses(
            url, {name: url_index.texts[name] for name in sources}, url_index, context
        )
        return StubDecision(url, f"{reference_note}; stubbed with {origin}.", "application/json", bodies)
    return StubDecision(url, f"{reference_note}, but not stubbed: only scripts, pictures and data are.")


def _filter_referenced_names(names: Iterable[str], url_index: UrlReferenceIndex) -> list[str]:
    """A name that the agent made up stays its own fault."""
    source_text = "\n".join(url_index.texts.values())
    return [name for name in sorted(names) if re.search(rf"(?<![\w$]){re.escape(name)}[.(]", source_text)]
