"""The one rule by which a figure is rounded for people."""

from decimal import ROUND_HALF_UP, Context, Decimal

_WIDE = Context(prec=400, rounding=ROUND_HALF_UP)


def rounded(value: float, decimals: int = 0) -> Decimal:
    """Halves go away from 0, as on paper. Python's formats would make 12.5 a 12, and 37.5 a 38."""
    # Twelve digits, so that the noise of floats does not decide on which side of a half it lies.
    exact = Decimal(f"{value:.12g}") if abs(value) < 1e9 else Decimal(value)
    return _WIDE.plus(exact.quantize(Decimal(1).scaleb(-decimals), context=_WIDE))


def significant(value: float, digits: int) -> Decimal:
    """With so many significant digits and no zeros after the last, but all whole ones."""
    decimals = max(0, digits - 1 - Decimal(value).adjusted())
    return rounded(value, decimals).normalize(_WIDE)
