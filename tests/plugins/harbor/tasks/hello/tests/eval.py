raise RuntimeError("a task's own file is never imported on the host")
