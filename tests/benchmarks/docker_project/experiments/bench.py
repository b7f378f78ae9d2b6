import job

import niceeval_core as ne

experiment = ne.Experiment(
    agent=ne.CommandAgent(["sh", "-c", job.COMMANDS[-1]]),
    sandbox=ne.get_sandbox("docker", image=job.IMAGE, network=False),
)
