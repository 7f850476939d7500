"""The parts of the report: standings, each file's story, and the server's results."""
