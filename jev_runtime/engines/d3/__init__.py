"""The d3 family of trained decision models, which both the `cpu` and `vllm` engines serve."""
