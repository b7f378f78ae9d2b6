"""Does the skill help? This asks a real model: it needs ANTHROPIC_API_KEY, and it costs money."""

from experiments._claude import CLAUDE

import niceeval_core as ne
from niceeval_adapter_claude_code import ClaudeCode

experiments = {
    name: ne.Experiment(
        agent=ClaudeCode(executable=CLAUDE, skills=skills, max_turns=20),
        sandbox="local",
        model="claude-sonnet-4-6",
        attempts=3,
    )
    for name, skills in {"baseline": [], "with-skill": ["skills/root-cause"]}.items()
}
