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
    if family := family_read_by_vllm(checkpoint):
        raise BadSettings(
            f"args.model: it is a {family} decision model, "
            "so it needs engine: vllm with vllm.decision_model: true"
        )
    if checkpoint.has("judge_config.json"):
        raise _refusal("JEV")
    if not checkpoint.has(CONFIG_FILE):
        if checkpoint.has("decision.json"):
            raise _refusal("transformers-format")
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


def family_read_by_vllm(checkpoint: Checkpoint) -> str | None:
    """Several have a chat model's architecture, and differ only in a file or a key."""
    config = checkpoint.config
    architectures = config.get("architectures") or []
    signs = {
        "Clef": checkpoint.has("joint_head_config.json"),
        "d1": "Lfm2VlForConditionalGeneration" in architectures and checkpoint.has("prompt.py"),
        "Kanana": "KananaVDecideModel" in architectures,
        "KnowLine": config.get("knowline_config") is not None,
        "Nemotron": "NemotronForDecision" in architectures,
        "slot": any(
            config.get(f"{maker}modeling_overrides") is not None for maker in ("", "baseten_")
        )
        or any(str(name).endswith("ForSlotDecision") for name in architectures),
    }
    return next((family for family, found in signs.items() if found), None)


def _refusal(family: str) -> BadSettings:
    return BadSettings(
        f"args.model: it is a {family} decision model, which needs a prompt that neither "
        "jev-serve nor vLLM writes"
    )
