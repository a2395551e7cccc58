"""Parameters that several routes share."""

from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

from fastapi import Header, Query

from refuto.api import Page

T = TypeVar("T")

PageCursor = Annotated[str | None, Query(description="The `next` of the page before.")]
PageLimit = Annotated[int, Query(ge=1, le=200, description="The most items on the page.")]
WaitSeconds = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the run to end before answering.")]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        max_length=500,
        pattern=r"^[ -~]*$",
        description="Sending the same request with the same key again returns the first one's run or batch.",
    ),
]


def build_page(items: Sequence[T], limit: int, get_cursor: Callable[[T], object]) -> Page[T]:
    """A page from up to `limit + 1` items. The extra one only shows that there are more."""
    return Page(items=list(items[:limit]), next=str(get_cursor(items[limit - 1])) if len(items) > limit else None)
