"""Moves and reads the bytes of views, in bounded memory. It knows layouts and nodes, and no format.

planner/     decides: which route each copy takes, what goes through scratch space, what a pipe must keep
routes/      the ways to copy, each a task that the planner fills in
loops/       the work on one block
reductions/  what looks at values: statistics, differences and digests

numpy is imported only by the modules that need it, and those only once a task needs them.
"""
