"""The parts of the report: standings, each file's versions, and the server's results."""
