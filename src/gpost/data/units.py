"""Text that is a measurement with its unit, and so must not be taken for a label."""

import re
from collections.abc import Iterable

NUMBER = r"[-+]?[0-9][0-9.,]*"
# Any other word before a number makes a label, as in "CIN 2" and "site 7".
CURRENCY = r"[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|BRL|MXN|ZAR|SEK|NOK|DKK|PLN"
PRICE = re.compile(rf"-?({CURRENCY})\s?{NUMBER}")
QUANTITY = re.compile(rf"{NUMBER}\s?([^0-9\s.,-]{{1,6}}[23]?)")
DURATION = re.compile(r"(?:[0-9.]+ ?(?:[dhms]|hrs?|mins?|secs?) ?)+")  # as 1h 10m, beside 45m


def have_one_unit(texts: Iterable[str]) -> bool:
    """Whether every text is a number with the same unit, or every one is a duration."""
    texts = list(texts)
    found = [PRICE.fullmatch(text) or QUANTITY.fullmatch(text) for text in texts]
    units = {match[1] if match else None for match in found}
    return (len(units) == 1 and None not in units) or all(map(DURATION.fullmatch, texts))
