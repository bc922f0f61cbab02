"""The ways to copy. Each is a task: plain data, which can say what it reads, and be run."""
