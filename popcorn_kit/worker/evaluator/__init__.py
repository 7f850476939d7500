"""A folder's own evaluator: its whole phases in new processes, or its functions in this one."""
