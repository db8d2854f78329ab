"""Tells a d3 checkpoint from other decision models, each of which has a prompt of its own."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from jev_runtime.core.errors import BadSettings
from jev_runtime.core.validation import describe
from jev_runtime.engines.download import Checkpoint

CONFIG_FILE = "decision_config.json"


class D3Config(BaseModel):
    format_version: Literal[1]
    codes: list[str] = Field(min_length=2)  # the options' labels, one for each row of the readout
    temperature: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    attention_mode: Literal["causal", "noncausal_full_attention"] = "causal"
    pooling: Literal["last"] = "last"
    prompt: str | None = None


def d3_config(checkpoint: Checkpoint) -> D3Config | None:
    """None for an ordinary model. Raises `BadSettings` for a decision model of another family."""
    if family := _other_family(checkpoint):
        raise _refusal(family)
    if not checkpoint.has(CONFIG_FILE):
        return None
    try:
        config = D3Config.model_validate_json((checkpoint.folder / CONFIG_FILE).read_bytes())
    except ValidationError as error:
        raise BadSettings(f"args.model: {describe(error, CONFIG_FILE)}") from None
    if config.prompt is None:
        raise BadSettings(
            f"args.model: its {CONFIG_FILE} names no prompt, and vLLM and transformers assume "
            'different ones; if it is a d3 model, add "prompt": "d3" in a copy of its folder'
        )
    if config.prompt != "d3":
        raise _refusal(config.prompt)
    return config


def _other_family(checkpoint: Checkpoint) -> str | None:
    architectures = checkpoint.config.get("architectures") or []
    signs = {
        "Clef": checkpoint.has("joint_head_config.json"),
        "d1": "Lfm2VlForConditionalGeneration" in architectures and checkpoint.has("prompt.py"),
        "JEV": checkpoint.has("judge_config.json"),
        "slot": bool(checkpoint.config.get("modeling_overrides")),
        "transformers-format": checkpoint.has("decision.json") and not checkpoint.has(CONFIG_FILE),
    }
    return next((family for family, found in signs.items() if found), None)


def _refusal(family: str) -> BadSettings:
    return BadSettings(
        f"args.model: it is a {family} decision model, which needs a prompt that jev-serve "
        "does not write; of trained decision models, only the d3 family is served"
    )
