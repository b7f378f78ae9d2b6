def to_cents(price):
    """A price such as "4.50" or "12", in cents."""
    return int(float(price) * 100)


def total_cents(items):
    """What a basket of (price, quantity) pairs costs."""
    return sum(to_cents(price) * quantity for price, quantity in items)
