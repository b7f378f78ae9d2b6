from prices import to_cents, total_cents

for cents in range(10_000):
    price = f"{cents // 100}.{cents % 100:02}"
    assert to_cents(price) == cents, f"{price} is {cents} cents"
assert to_cents("12") == 1200, "a price may have no decimals"
assert total_cents([("19.99", 3), ("0.29", 1)]) == 6026, "a basket adds up"
