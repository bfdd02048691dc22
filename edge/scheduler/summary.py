"""A request's line in the log. It holds counts, times and the trace, and never the words said."""

from edge.api.answer import Answer
from edge.api.errors import RequestError
from edge.api.trace import Trace


def summarise(result: Answer | RequestError, waited_s: float) -> str:
    if isinstance(result, RequestError):
        return f"failed ({result.code}): {result.without_words}"
    usage, timing = result.usage, result.timing
    parts = [
        result.finish_reason,
        str(result.trace) if result.trace and result.trace != Trace() else None,
        f"waited {waited_s:.2f} s" if waited_s >= 0.01 else None,
        f"prompt {usage.prompt_tokens} tokens ({usage.cached_tokens} cached) in {timing.prompt_s:.2f} s",
        f"answer {usage.completion_tokens} tokens in {timing.decode_s:.2f} s"
        + (f" ({timing.decode_tokens_per_s:.1f} tokens/s)" if timing.decode_tokens_per_s else ""),
        f"suspended for {timing.suspended_s:.2f} s" if timing.suspended_s >= 0.01 else None,
        "older tokens left the context" if result.rolled else None,
        usage.cache_miss and f"prefilled because {usage.cache_miss}",
    ]
    return "; ".join(filter(None, parts))
