"""Another provider's sandboxes, placed on the nodes of a Ray cluster."""

from niceeval_sandbox_ray.provider import RayProvider

__all__ = ["RayProvider"]
