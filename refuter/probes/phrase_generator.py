"""Lines of ordinary text, each with one trait that careless code trips over."""

import random
from collections.abc import Iterator, Sequence
from itertools import cycle

_WORDS = """Alder Basil Birch Brook Cedar Clove Coral Dune Elm Fern Fig Finch Flint Gorse Hazel Heron Iris Ivy Jade Kelp
    Lark Lotus Maple Moss Oak Olive Otter Pearl Pine Plum Quill Raven Robin Sage Slate Swift Tulip Wren Yew Zinc"""
_ACCENTED_WORDS = "Zoë Chloé Müller Søren Núñez Björk Émile Façade Agnès Tromsø"
_CJK_WORDS = "买牛奶 王小明 写周报 山田花子 整理书架 预订车票 浇花"
_TRAITS = ("plain", "digits", "apostrophe", "ampersand", "comma", "accents", "cjk", "full length")


class PhraseGenerator:
    """Makes values that cannot be mistaken for each other, or for anything that is on the page anyway."""

    def __init__(self, page_text: str, witness_literals: Sequence[str]) -> None:
        self._page_text = page_text.casefold()
        self._witness_literals = [text.casefold() for text in witness_literals]
        self._generated_phrases: list[str] = []

    def generate_phrases(self, example: str, max_length: int, rng: random.Random) -> Iterator[str]:
        """Each trait in turn, in the example's letter case, with at most `most` characters."""
        for trait in cycle(_TRAITS):
            candidates = (_match_letter_case(_generate_phrase(trait, max_length, rng), example) for _ in range(60))
            fallbacks = (
                _match_letter_case(_generate_phrase("full length", max_length, rng), example) for _ in range(60)
            )
            phrase = next(filter(self._is_distinct, candidates), None) or next(
                filter(self._is_distinct, fallbacks), example
            )
            self._generated_phrases.append(phrase.casefold())
            yield phrase

    def _is_distinct(self, phrase: str) -> bool:
        casefolded = phrase.casefold()
        overlaps = any(casefolded in other or other in casefolded for other in self._generated_phrases)
        return bool(phrase) and not (
            overlaps or casefolded in self._page_text or any(text in casefolded for text in self._witness_literals)
        )


def _generate_phrase(trait: str, max_length: int, rng: random.Random) -> str:
    """The longest form of the trait that fits, or nothing."""
    first, second, *others = rng.sample(words := _WORDS.split(), len(words))
    accented, cjk, number = rng.choice(_ACCENTED_WORDS.split()), rng.choice(_CJK_WORDS.split()), rng.randrange(12, 99)
    if trait == "full length":
        line = " ".join([first, second, *others] * (max_length // 100 + 1))[:max_length]
        return f"{line[:-1]}s" if line.endswith(" ") else line
    forms = {
        "plain": (f"{first} {second} {others[0]}", f"{first} {second}", first, first[:max_length]),
        "digits": (f"{first} {number}", f"{first[0]}{number}"),
        "apostrophe": (f"{first}'s {second}", f"{first}'s", f"{first[0]}'s"),
        "ampersand": (f"{first} & {second}", f"{first[0]}&{second[0]}"),
        "comma": (f"{first}, {second}", f"{first[0]},{second[0]}"),
        "accents": (f"{accented} {first}", accented, f"{first[0]}é"),
        "cjk": (cjk, cjk[:max_length]),
    }
    return next((form for form in forms[trait] if len(form) <= max_length), "")


def _match_letter_case(phrase: str, example: str) -> str:
    """An app may fairly change letter case, and the example shows one that it leaves alone."""
    if example.isupper() or example.islower():
        return phrase.upper() if example.isupper() else phrase.lower()
    return phrase if example.istitle() else phrase.capitalize()
