"""SOL-ExecBench's JSON formats: their fields, and reading them within limits."""
