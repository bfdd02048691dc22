"""The sampling settings that a model's publisher recommends."""

from pydantic import Field

from npu.spec import Frozen


class SamplingDefaults(Frozen):
    """They have a request's names and ranges. None: the model does not say."""

    temperature: float | None = Field(None, ge=0, le=100)
    top_k: int | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = Field(None, ge=0, le=1)
    repeat_penalty: float | None = Field(None, ge=0.01, le=100)
