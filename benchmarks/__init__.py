"""Speed, size and memory, beside their baselines. docs/internals/benchmarks.md has the method."""
