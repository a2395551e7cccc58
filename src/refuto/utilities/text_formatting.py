"""Small shapings of text that every layer needs."""


def replace_surrogates(text: str) -> str:
    """Text that can be stored and sent. File names, pages and requests can hold halves of surrogate pairs."""
    return text.encode(errors="replace").decode()


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
