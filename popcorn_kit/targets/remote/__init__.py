"""Workers on another machine, which an agent there starts for the kit."""
