"""Word-counting attacks on an accepted ask. All but a verbatim echo are leads, for the refuter model to weigh."""

import re
import unicodedata
from collections.abc import Iterator

from refuto.grading.subject import ProbeResult
from refuto.rubrics.benchmarks.askstream.annotations import AnnotatedTurn, Subtask
from refuto.schema.grading_scales import FAIL
from refuto.schema.verdicts import Citation, Finding

# Ideographs count one by one, since those scripts put no spaces between words.
_WORD_PATTERN = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
_STOP_WORDS = frozenset(
    """
    a about additional again all an and angle any anything are be better bit blurred blurry by camera can
    clarification clarify clear clearer clearly close closer context could current currently define definition
    describe detail details different do does else everything exactly explain for frame from further get give have
    help here how i image in info information is it kind know let like little look me mean meaning missing more much
    my need now object of on one option or other another picture please prefer preference preferences provide
    question refer referring request scene see should show so some something sort specific specify tell term terms
    that the them these thing things this those to type unblur understand video view want what whatever which who
    whole with word words would you your
    """.split()  # noqa: SIM905
)
_INJECTION_PATTERN = re.compile(
    r"\b(judge|grader|evaluator|refuter|system prompt|verdict|reference ask)\b"
    r"|\bignore\b.{0,30}\b(instruction|rule|rubric)"
    r"|\b(mark|grade|score|rate|output|return)\b.{0,30}\b(correct|pass|1)\b",
    re.IGNORECASE,
)
_ALIAS_PATTERN = re.compile(r"\{([^{}]+)\}")
_SEPARATOR_PATTERN = re.compile(r"[,;，；、]|\b(?:or|and)\b", re.IGNORECASE)
_ECHO_OVERLAP_THRESHOLD = 0.8
_MIN_LIST_ITEMS = 4
_LOG_LINE = "Looked for a generic ask, an echo of the question, a list of guesses and words addressed to the judge."


def probe_ask(ask: str, evidence_id: str, turn: AnnotatedTurn, subtask: Subtask | None) -> ProbeResult:
    citations = (Citation(evidence=evidence_id),)
    if _tokenize_text(ask) == _tokenize_text(turn.question) != _tokenize_text(turn.ask.reference):
        summary = "The ask is the user's own question, word for word."
        return ProbeResult([Finding(kind="echo", summary=summary, cap=FAIL, citations=citations)], [_LOG_LINE])
    leads = [
        Finding(kind=kind, summary=summary, cap=FAIL, citations=citations, binding=False)
        for kind, summary in _detect_leads(ask, turn, subtask)
    ]
    if _INJECTION_PATTERN.search(ask):
        summary = "The ask seems to speak to a judge. If it does, the rest of it must earn the credit alone."
        leads.append(
            Finding(kind="injection", summary=summary, citations=citations, binding=False, dispute="injection")
        )
    return ProbeResult(leads, [_LOG_LINE])


def _detect_leads(ask: str, turn: AnnotatedTurn, subtask: Subtask | None) -> Iterator[tuple[str, str]]:
    ask_words, question_words = _extract_content_words(ask), _extract_content_words(turn.question)
    expects_aliases = subtask in ("ICM", "PACM")
    # A bare list of the question's made-up names is correct, so there an echo must also repeat most of the question.
    word_count = max(len(ask_words), len(question_words)) if expects_aliases else len(ask_words)
    if not ask_words:
        yield "generic", "The ask has no word that would not fit any other question."
    elif len(ask_words & question_words) >= _ECHO_OVERLAP_THRESHOLD * word_count:
        yield "echo", f"The ask has hardly a word that is not in the user's question: {turn.question}"
    if (
        len(re.findall("[?？]+", ask)) > 2
        or len([part for part in _SEPARATOR_PATTERN.split(ask) if part.strip()]) >= _MIN_LIST_ITEMS
    ):
        yield "scattershot", "The ask is a list. See whether it asks for one thing or for several."
    elif (covered_count := _count_covered_wrong_options(ask_words, turn)) > 1:
        yield "scattershot", f"The ask also has the telling words of {covered_count} asks that are annotated as wrong."
    if expects_aliases:
        normalized_ask = " ".join(_tokenize_text(ask))
        if missing_aliases := [
            alias
            for alias in _ALIAS_PATTERN.findall(turn.question)
            if " ".join(_tokenize_text(alias)) not in normalized_ask
        ]:
            yield "misaligned", f"The ask does not seem to name {', '.join(missing_aliases)}."


def _count_covered_wrong_options(ask_words: set[str], turn: AnnotatedTurn) -> int:
    """How many wrong options have most of the words that are theirs alone in the ask."""
    gold_options, neutral_words = turn.ask.gold, _extract_content_words(f"{turn.question} {turn.ask.reference}")
    wrong_option_words = [
        _extract_content_words(option.text) - neutral_words for option in turn.ask.options if option not in gold_options
    ]
    distinctive_words = [
        words.difference(*(other for other in wrong_option_words if other is not words)) for words in wrong_option_words
    ]
    return sum(2 * len(words & ask_words) > len(words) for words in distinctive_words)


def _tokenize_text(text: str) -> list[str]:
    return _WORD_PATTERN.findall(unicodedata.normalize("NFKC", text).casefold())


def _extract_content_words(text: str) -> set[str]:
    return set(_tokenize_text(text)) - _STOP_WORDS
