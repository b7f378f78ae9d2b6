"""Rewards: reading them, and bringing those of several steps and names together."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from niceeval_harbor.messages import _

Rewards: TypeAlias = Mapping[str, float]


def parse_rewards(name: str, content: bytes) -> Rewards:
    """Raises `ValueError` unless the file holds finite numbers, and at least one."""
    try:
        text = content.decode("utf-8-sig")
        given = json.loads(text) if name.endswith(".json") else {"reward": float(text)}
        if given and all(isinstance(v, int | float) and math.isfinite(v) for v in given.values()):
            return {key: float(value) for key, value in given.items()}
    except (ValueError, AttributeError, OverflowError, RecursionError):
        pass
    problem = _("{name} does not hold a reward: {text!r}")
    raise ValueError(problem.format(name=name, text=content[:200].decode(errors="replace")))


def combine(steps: Sequence[Rewards], strategy: str) -> Rewards:
    if strategy == "final":
        return steps[-1]
    names = dict.fromkeys(name for rewards in steps for name in rewards)
    return {name: sum(rewards.get(name, 0) for rewards in steps) / len(steps) for name in names}


def deciding(rewards: Rewards) -> Rewards:
    return {"reward": rewards["reward"]} if "reward" in rewards else rewards


def reaches(rewards: Rewards, least: Rewards) -> bool:
    return all(rewards.get(name, -math.inf) >= bar for name, bar in least.items())
