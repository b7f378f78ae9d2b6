import os

import niceeval_core as ne

image = os.environ.get("BENCH_IMAGE")

experiment = ne.Experiment(
    agent=ne.get_adapter(
        "claude-code",
        executable=None if image else os.environ["BENCH_CLAUDE"],
        base_url=os.environ["BENCH_MODEL_URL"],
        api_key="dummy-key",
    ),
    sandbox=ne.get_sandbox("docker", image=image) if image else "local",
    model="claude-sonnet-4-6",
)
