"""Every choice of route and of spill. It is pure: it reads no data and makes no file."""
