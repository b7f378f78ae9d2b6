"""Carries an agent's model requests and web traffic out of its sandbox, and records them."""

from niceeval_gateway.phases import Phase
from niceeval_gateway.plugin import Gateway

__all__ = ["Gateway", "Phase"]
