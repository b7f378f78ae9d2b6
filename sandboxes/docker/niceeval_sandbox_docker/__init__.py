"""Docker sandboxes for niceeval: `ne.get_sandbox("docker", image=...)`."""

from niceeval_sandbox_docker.provider import DockerProvider

__all__ = ["DockerProvider"]
