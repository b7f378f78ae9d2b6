"""What `harbor run` loads by import path: an agent, a check, and an environment that is nothing."""

import json

import job
from harbor.agents.base import BaseAgent
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.models.verifier.result import VerifierResult
from harbor.verifier.base import BaseVerifier


class Agent(BaseAgent):
    @staticmethod
    def name():
        return "echo"

    def version(self):
        return "1"

    async def setup(self, environment):
        pass

    async def run(self, instruction, environment, context):
        call = {"name": "echo", "input": instruction, "output": await job.call_tool(instruction)}
        (self.logs_dir / "tool_call.json").write_text(json.dumps(call))
        (self.logs_dir / "reply.txt").write_text(instruction)


class Contains(BaseVerifier):
    async def verify(self):
        reply = (self.trial_paths.agent_dir / "reply.txt").read_text()
        return VerifierResult(rewards={"reward": int(job.NEEDLE in reply)})


class Nowhere(BaseEnvironment):
    """Harbor always needs an environment. This one leaves only Harbor's own cost."""

    @staticmethod
    def type():
        return "nowhere"

    @property
    def capabilities(self):
        return EnvironmentCapabilities(mounted=True)

    def _validate_definition(self):
        pass

    async def _nothing(self, *args, **kwargs):
        pass

    start = stop = upload_file = upload_dir = download_file = download_dir = _nothing

    async def exec(self, *args, **kwargs):
        return ExecResult(stdout="", stderr="", return_code=0)
