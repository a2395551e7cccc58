"""Captures routes of a running app and stores them as evidence."""

import asyncio
from collections.abc import Iterator, Sequence

from refuto.errors import JudgingError
from refuto.evidence.browser.evidence_facts import RouteFacts
from refuto.evidence.browser.route_capture import RouteCapture, capture_route
from refuto.evidence.browser.runtime.browser_pool import BrowserPool
from refuto.evidence.browser.runtime.execution_types import AppEnvironment
from refuto.evidence.browser.runtime.page_event_log import ORIGIN, sanitize_text
from refuto.evidence.browser.trace_evidence import format_event_log, format_json
from refuto.evidence.browser.visibility.screenshot_analysis import is_blank
from refuto.schema.evidence import ClaimKind, Evidence, EvidenceStore
from refuto.utilities.template_sandbox import is_template

MAX_ROUTES = 8
_MAX_UNNAMED_CONTROLS = 60


async def collect_route_evidence(
    browser: BrowserPool, app_environment: AppEnvironment, evidence_store: EvidenceStore, routes: Sequence[str] | None
) -> list[Evidence]:
    """Capture `routes`, and return a page, a DOM and a log evidence item for each.

    If `routes` is None, captures "/" and the routes that it links to, up to `MAX_ROUTES` in total.
    """
    entry_captures = [] if routes is not None else [await capture_route(browser, app_environment, "/")]
    requested_routes = (
        list(dict.fromkeys(routes)) if routes is not None else _list_linked_routes(entry_captures[0])[: MAX_ROUTES - 1]
    )
    captures = [
        *entry_captures,
        *await asyncio.gather(*(capture_route(browser, app_environment, route) for route in requested_routes)),
    ]
    return [item for capture in captures for item in await _store_capture(evidence_store, capture)]


def _list_linked_routes(capture: RouteCapture) -> list[str]:
    """Return the linked routes, one per prefix first, so that many similar routes do not displace a distinct one."""
    links = capture.snapshot.links if capture.snapshot else []
    routes = [link.route for link in sorted(links, key=lambda link: not link.is_displayed)]
    routes = [route for route in dict.fromkeys(routes) if route[:2] != "//" and not is_template(route)]
    prefixes = [route.rpartition("/")[0].strip("/#") or route.partition("?")[0] for route in routes]
    prefix_ranks = {route: prefixes[:index].count(prefixes[index]) for index, route in enumerate(routes)}
    return sorted(routes, key=lambda route: prefix_ranks[route])


async def _store_capture(evidence_store: EvidenceStore, capture: RouteCapture) -> list[Evidence]:
    route, snapshot = sanitize_text(capture.route), capture.snapshot
    if (
        (restriction := capture.event_log.server_restriction)
        and route == "/"
        and (not snapshot or snapshot.status >= 500)
    ):
        raise JudgingError(restriction.message, error_code=restriction.error_code)
    is_loaded = snapshot is not None and snapshot.status < 400 and snapshot.url.startswith(ORIGIN)
    tiles = []
    for offset_px, image in capture.tiles:
        tile_claims: list[ClaimKind] = ["visual"] if is_loaded and not await asyncio.to_thread(is_blank, image) else []
        title = f"{route}, from {offset_px} px down" if offset_px else route
        tiles.append(
            evidence_store.add_evidence("screenshot", title, image, media_type="image/jpeg", proves=tile_claims)
        )
    page_claims: list[ClaimKind] = ["static", "visual"] if any(tile.proves for tile in tiles) else []
    event_log = capture.event_log
    facts = RouteFacts(
        route=route, blocked_urls=tuple(event_log.blocked_urls), resource_types=event_log.blocked_resource_types
    )
    text = sanitize_text("\n".join(_describe_capture(capture, is_rendered=bool(page_claims))), None)
    log_lines = [*format_event_log(event_log, verbose=True), *event_log.events]
    log_lines += [f"Not looked up: {sanitize_text(hint)} (a prefetch hint)" for hint in capture.resource_hints[:20]]
    return [
        evidence_store.add_evidence("page", route, text, proves=page_claims, images=tiles, facts=facts),
        evidence_store.add_evidence("dom", route, capture.html, proves=page_claims[:1]),
        evidence_store.add_evidence("log", route, "\n".join(log_lines), proves=["static"], facts=facts),
    ]


def _describe_capture(capture: RouteCapture, *, is_rendered: bool) -> Iterator[str]:
    if capture.failure_message:
        yield f"Problem: {capture.failure_message}"
    if (snapshot := capture.snapshot) is None:
        return
    yield f"Address: {snapshot.url.removeprefix(ORIGIN)} (HTTP {snapshot.status})\nTitle: {snapshot.title}"
    if not is_rendered:
        yield "The page did not render: it is blank or an error page."
    if capture.is_truncated:
        yield f"The screenshots stop short of the page's {capture.height} px. The text below is complete."
    yield from ("", "Text:", *snapshot.lines, "", "Accessibility snapshot:", capture.aria_snapshot)
    if capture.unnamed_controls:
        yield from ("", "Controls without a name:")
    for control in capture.unnamed_controls[:_MAX_UNNAMED_CONTROLS]:
        icon = f" with icon {format_json(control.icon)}" if control.icon else ""
        yield f"{format_json({'css': control.css})}: {control.kind}{icon} near {format_json(control.nearby_text)}"
    if capture.unnamed_controls[_MAX_UNNAMED_CONTROLS:]:
        yield f"and {len(capture.unnamed_controls) - _MAX_UNNAMED_CONTROLS} more"
