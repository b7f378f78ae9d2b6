"""The experiments of real.py against a scripted model: no key and no cost."""

from experiments._claude import CLAUDE
from experiments._script import model

import niceeval_core as ne
from niceeval_adapter_claude_code import ClaudeCode

experiments = {
    name: ne.Experiment(
        agent=ClaudeCode(
            executable=CLAUDE, skills=skills, base_url=model.url, api_key=model.api_key
        ),
        sandbox="local",
        model="claude-sonnet-4-6",
        plugins=[model],
    )
    for name, skills in {"baseline": [], "with-skill": ["skills/root-cause"]}.items()
}
