"""`engine: vllm`: DiffusionGemma, or a chat model, on vLLM."""
