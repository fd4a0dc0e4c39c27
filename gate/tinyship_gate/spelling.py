"""Naming a mistyped word together with the one that was probably meant."""

from collections.abc import Collection


def unknown(word: str, choices: Collection[str], kind: str) -> str:
    import difflib  # only a mistake pays for this import

    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower()[:100], by_lower_case, n=1):
        return f"unknown {kind} {word!r}; did you mean {by_lower_case[close[0]]!r}?"
    listed = f"; choose from {', '.join(choices)}" if len(choices) <= 25 else ""
    return f"unknown {kind} {word!r}{listed}"


def known(word: str, choices: Collection[str], kind: str) -> str:
    if word not in choices:
        raise ValueError(unknown(word, choices, kind))
    return word
