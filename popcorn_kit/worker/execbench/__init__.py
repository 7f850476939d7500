"""SOL-ExecBench's inputs and judgement, and the loading of its solutions."""
