"""Where a worker runs. A target starts one and exchanges plain records with it."""
