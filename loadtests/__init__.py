"""Load scenarios, benchmarks and the simulated GPU engine. None of it ships in the wheel."""
