"""Noticing that a server cut a prompt to fit its context window, and said nothing."""

import re

# No window is this small. A lower count is a placeholder, or leaves out an unnamed cache.
_SMALLEST_WINDOW = 256
# Room for tokenizers that are thriftier than the usual ones.
_MARGIN = 0.9
_CJK = r"\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af"
# Tokenizers split at spaces and punctuation, so each word takes a token at the least. Rules,
# padding and other text that compresses well count for next to nothing.
_WORD = re.compile(rf"[^\W_{_CJK}][^\s!-&(-/:-@\[-`{{-~{_CJK}]*")
_CJK_SEQUENCE = re.compile(rf"(?=([{_CJK}]{{3}}))")


def least_tokens(text: str) -> int:
    """A count that is lower than any usual tokenizer's."""
    words = sum(1 for _word in _WORD.finditer(text))
    # These scripts have no spaces, and a stock phrase may be one token, so repeats do not count.
    characters = len({found[1] for found in _CJK_SEQUENCE.finditer(text)})
    return int((words + characters / 3) * _MARGIN)


def was_cut(text: str, counted: int | None) -> bool:
    """`counted` is how many tokens the server says that it read, those of its cache included."""
    return counted is not None and _SMALLEST_WINDOW <= counted < least_tokens(text)
