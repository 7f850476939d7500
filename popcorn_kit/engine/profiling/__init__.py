"""The parts of a profile: the timeline, the counters, and what they mean."""
