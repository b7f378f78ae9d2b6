from niceeval_harbor import load_tasks

suite = load_tasks("tasks", pass_at=0.5)
