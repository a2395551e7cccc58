"""Evidence: what was observed about a submission, addressed by its content."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar

from pydantic import Field, JsonValue

from refuto.errors import NotFoundError
from refuto.schema.base_models import FrozenModel, compute_sha256
from refuto.schema.facts import Facts
from refuto.utilities.text_formatting import replace_surrogates

ClaimKind = Literal["static", "visual", "interactive"]
"""What kind of thing a criterion asserts, and so what kind of evidence can back it."""
FactsT = TypeVar("FactsT", bound=Facts)


class Evidence(FrozenModel):
    """One citable observation. Its bytes are in the dossier during a run, and in the archive afterwards."""

    id: str
    """Derived from the rest, so that equal runs make equal prompts, and free of any submitted text."""
    kind: str
    """A lower-case word: source, diff, page, screenshot, trace, log, text, frame, reference..."""
    title: str
    """What it is and where it was found, such as a path, route, slide or cell range. May hold submitted text."""
    sha256: str
    """The hash of its bytes."""
    media_type: str = "text/plain"
    """Text is UTF-8. Models are shown text, images and audio."""
    proves: tuple[ClaimKind, ...] = ()
    """The claims that it can back, as decided by the code that collected it. The auditor holds rulings to this."""
    criterion: str | None = None
    """The criterion that it was collected for, if only one."""
    pictures: tuple[str, ...] = ()
    """Ids of the images that illustrate it, in order: a trace's filmstrip, a page's rendering."""
    facts: dict[str, JsonValue] = Field(default_factory=dict)
    """The JSON of a `Facts` model, which parses it. Never shown to a model."""

    @property
    def is_text(self) -> bool:
        return self.media_type.startswith("text/")

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")


class EvidenceStore:
    """The evidence of one run, in the order collected."""

    def __init__(self, evidence: Iterable[Evidence] = (), contents: Mapping[str, bytes] | None = None) -> None:
        self._evidence = {item.id: item for item in evidence}
        self.contents = dict(contents or {})
        """Each item's bytes, by hash."""
        self._parsed_facts: dict[type[Facts], dict[str, Any]] = {}
        """For each model, its instance or None by evidence id."""

    def add_evidence(
        self,
        kind: str,
        title: str,
        content: bytes | str,
        *,
        media_type: str = "text/plain",
        proves: Iterable[ClaimKind] = (),
        criterion: str | None = None,
        images: Iterable[Evidence] = (),
        facts: Facts | None = None,
    ) -> Evidence:
        """File an observation. Filing the same one again returns the first."""
        data = content.encode(errors="replace") if isinstance(content, str) else content
        sha256 = compute_sha256(data)
        item = Evidence(
            id=f"{kind}-{compute_sha256(f'{criterion}/{title}/{sha256}')[:10]}",
            kind=kind,
            title=replace_surrogates(title),
            sha256=sha256,
            media_type=media_type,
            proves=tuple(proves),
            criterion=criterion,
            pictures=tuple(image.id for image in images),
            facts=facts.to_json() if facts else {},
        )
        self.contents[sha256] = data
        return self._evidence.setdefault(item.id, item)

    def read_bytes(self, item: Evidence) -> bytes:
        return self.contents[item.sha256]

    def read_text(self, item: Evidence) -> str:
        return self.read_bytes(item).decode(errors="replace")

    def get_quotable_text(self, item: Evidence) -> str:
        """The words that a model is shown of an item, and so all that it can quote."""
        return f"{item.title}\n\n{self.read_text(item)}" if item.is_text else item.title

    def filter_by_kind(self, *kinds: str) -> list[Evidence]:
        return [item for item in self if item.kind in kinds]

    def list_with_facts(self, model: type[FactsT]) -> list[tuple[Evidence, FactsT]]:
        """Return each item that has the required keys of `model`, with its facts. An item is validated only once."""
        facts_by_id = self._parsed_facts.setdefault(model, {})
        items = list(self)
        for item in items:
            if item.id not in facts_by_id:
                facts_by_id[item.id] = model.parse_if_present(item.facts)
        return [(item, facts) for item in items if (facts := facts_by_id[item.id]) is not None]

    def __getitem__(self, evidence_id: str) -> Evidence:
        if evidence_id not in self._evidence:
            raise NotFoundError(f"No evidence has the id {evidence_id!r}.")
        return self._evidence[evidence_id]

    def __contains__(self, evidence_id: object) -> bool:
        return evidence_id in self._evidence

    def __iter__(self) -> Iterator[Evidence]:
        return iter(list(self._evidence.values()))
