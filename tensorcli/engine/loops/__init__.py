"""The work on one block: read it, compute it, convert it and put it in order."""
