"""Where workers run: this machine, one reached by ssh, or a Ray cluster."""
