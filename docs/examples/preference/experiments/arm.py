"""Two stand-in agents, which both pass."""

import niceeval_core as ne

experiments = {
    "curt": ne.Experiment(agent=ne.agent(lambda prompt: "Within 30 days.")),
    "warm": ne.Experiment(agent=ne.agent(lambda prompt: "Within 30 days, and gladly.")),
}
