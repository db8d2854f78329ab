"""Chat completions with `vllm_xargs`: a read of the caller's own canvas."""

from typing import Any

from jev_runtime.core.errors import InvalidRequest
from jev_runtime.core.reads import RawAsk, RawRead, Token
from jev_runtime.protocols.chat import ChatRequest, completion
from jev_runtime.protocols.fields import ReadFields, unknown_field_warnings
from jev_runtime.protocols.images import Attachments
from jev_runtime.settings.sections import LimitSettings

LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


def parse(request: ChatRequest, limits: LimitSettings) -> RawAsk:
    """Checks all that needs no model. Only these fields ever reach vLLM."""
    canvas = request.vllm_xargs
    assert canvas is not None
    for field in sorted(ReadFields.model_fields.keys() - {"cache_salt"}):
        if getattr(request, field) is not None:
            raise InvalidRequest.at((field,), "it has no meaning in a raw read")
    if canvas.diffusion_read_only is False:
        raise InvalidRequest.at(("vllm_xargs", "diffusion_read_only"), "this service only reads")
    seed, width = canvas.diffusion_seed_canvas, canvas.diffusion_canvas_length
    if seed and width not in (None, len(seed)):
        message = f"it has {len(seed)} ids, and diffusion_canvas_length is {width}"
        raise InvalidRequest.at(("vllm_xargs", "diffusion_seed_canvas"), message)
    pinned = sorted(set(canvas.diffusion_pinned or ()))
    if pinned and pinned[-1] >= len(seed or ()):
        message = "each position must lie within diffusion_seed_canvas"
        raise InvalidRequest.at(("vllm_xargs", "diffusion_pinned"), message)

    attachments = Attachments(limits)
    turns = tuple(
        (
            "system" if message.role == "developer" else message.role,
            message.text(attachments, ("messages", index)),
        )
        for index, message in enumerate(request.messages)
    )
    template = request.chat_template_kwargs
    return RawAsk(
        turns=turns,
        images=attachments.images,
        thinking=bool(template and template.enable_thinking),
        seed_canvas=seed,
        width=len(seed) if seed else width,
        pinned=pinned or None,
        steps=canvas.diffusion_max_steps or 1,
        max_tokens=request.max_completion_tokens or request.max_tokens,
        top_logprobs=request.top_logprobs or 0,
        token_ids=list(dict.fromkeys(request.logprob_token_ids or ())) or None,
        cache_salt=request.cache_salt,
    )


def response(request: ChatRequest, read: RawRead, model: str) -> dict[str, Any]:
    def entry(token: Token) -> dict[str, Any]:
        return {
            "token": f"token_id:{token.id}" if request.return_tokens_as_token_ids else token.text,
            "logprob": max(token.logprob, LEAST_LOGPROB),
            "bytes": list(token.text.encode()),
        }

    rows = [entry(top) | {"top_logprobs": list(map(entry, asked))} for top, asked in read.rows]
    reply = completion(model, read.text, read.usage, {"content": rows})
    return reply | {"x_warnings": unknown_field_warnings(request)}
