"""Reading problems and submissions without running them."""
