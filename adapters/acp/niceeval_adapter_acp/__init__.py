"""Any agent that speaks the Agent Client Protocol, as a niceeval agent."""

from niceeval_adapter_acp.agent import AcpAgent, Launch
from niceeval_adapter_acp.command import AcpCommand

__all__ = ["AcpAgent", "AcpCommand", "Launch"]
