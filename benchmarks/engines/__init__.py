"""The same workloads on each engine. `benchmarks/common.py` describes what an engine's module holds."""
