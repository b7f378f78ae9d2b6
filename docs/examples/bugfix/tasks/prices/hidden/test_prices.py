import unittest

from prices import to_cents, total_cents


class Fixed(unittest.TestCase):
    def test_every_price(self):
        for cents in range(10_000):
            price = f"{cents // 100}.{cents % 100:02}"
            assert to_cents(price) == cents, f"{price} is {cents} cents"

    def test_a_basket_adds_up(self):
        assert total_cents([("19.99", 3), ("0.29", 1)]) == 6026, "the basket costs 60.26"


class AsBefore(unittest.TestCase):
    def test_a_price_may_have_no_decimals(self):
        assert to_cents("12") == 1200, "12 is 1200 cents"
