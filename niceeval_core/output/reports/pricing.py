"""A selection at a report's own prices. The record keeps the estimates that it has."""

from collections.abc import Mapping
from typing import Any

import attrs

from niceeval_core.model.errors import ConfigError
from niceeval_core.model.usage import Cost, Price, total_cost
from niceeval_core.project.pricing import PriceTable, price_keys
from niceeval_core.project.settings import read_pricing
from niceeval_core.results.runs import EmptySlot, Slot, with_cost, with_slots
from niceeval_core.results.selection import Selection


def read_prices(given: Mapping[str, Any]) -> dict[str, Price]:
    try:
        return read_pricing(given)
    except ConfigError as error:
        if "[pricing." in error.fix:
            error.fix = 'pricing={"MODEL": {"input": 3, "output": 15}}'
        raise


def repriced(selection: Selection, prices: Mapping[str, Price]) -> Selection:
    table = PriceTable(prices)
    models = {run.id: run.info.model for run in selection.record.runs if run.info}

    def priced(slot: Slot) -> Slot:
        if isinstance(slot, EmptySlot):
            return slot
        model = slot.usage.model or models.get(slot.result.run_id)
        if not model or prices.keys().isdisjoint(price_keys(model)):
            return slot
        cost = table.estimate(slot.usage, model)
        if cost.usd is None:
            return slot
        # What the turns do not account for is the judge's, and stays. The copy is thrown away
        # with the evidence that it read.
        if turns := attrs.evolve(slot).turns():
            before = total_cost(turn.cost for turn in turns)
            rest = max(0.0, (slot.full_cost.usd or 0) - (before.usd or 0))
            cost += Cost(usd=rest, partial=slot.cost.partial and before.usd is not None)
        return with_cost(slot, cost)

    runs = [with_slots(run, [*map(priced, run.slots)]) for run in selection.runs]
    return attrs.evolve(selection, runs=runs)
