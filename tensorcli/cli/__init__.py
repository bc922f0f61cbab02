"""Parse, call, render. Each command is a module whose `command` is one stage of a chain."""
