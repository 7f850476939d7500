"""The search over a submission's knobs. See docs/tuning.md."""
