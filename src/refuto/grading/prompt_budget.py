"""The tokens and images that one conversation's prompts may have."""

import math

from refuto.errors import ContextWindowError, ImageLimitError
from refuto.models.client import DEFAULT_OUTPUT_TOKENS
from refuto.models.model_limits import ModelLimits

MIN_EVIDENCE_TOKENS = 500
"""A prompt with less room than this for requestable evidence is not reduced further."""
_REDUCTION_FACTOR = 0.6


class PromptBudget:
    """Starts from a model's known limits, and shrinks when the server rejects a prompt.

    Conversations do not share what they learn, so that no prompt depends on the order in which runs are judged.
    """

    def __init__(self, limits: ModelLimits) -> None:
        self.context_window = limits.context_window
        self.max_images = math.inf if limits.max_images is None else limits.max_images
        self.last_rejection = ""
        """The message of the latest `ContextWindowError` from the server."""
        self._reduced_max_tokens = math.inf

    @property
    def reply_tokens(self) -> int:
        """The part of the window that is reserved for the reply."""
        return min(DEFAULT_OUTPUT_TOKENS, self.context_window // 4) if self.context_window else DEFAULT_OUTPUT_TOKENS

    @property
    def max_tokens(self) -> float:
        return min((self.context_window or math.inf) - self.reply_tokens, self._reduced_max_tokens)

    def reduce_tokens(self, error: ContextWindowError, rejected_tokens: int, min_tokens: int) -> None:
        """Lower `max_tokens` below `rejected_tokens`, or raise `error` if the prompt cannot be smaller.

        Args:
            error: The server's rejection of the prompt.
            rejected_tokens: The estimated size of the rejected prompt.
            min_tokens: Its estimated size without any requestable evidence.
        """
        self.last_rejection = str(error)
        if error.context_window and error.context_window < (self.context_window or math.inf):
            self.context_window = error.context_window
            if self.max_tokens < rejected_tokens:
                return
        if rejected_tokens - min_tokens < MIN_EVIDENCE_TOKENS:
            raise error
        self._reduced_max_tokens = min_tokens + _REDUCTION_FACTOR * (rejected_tokens - min_tokens)

    def reduce_images(self, error: ImageLimitError, rejected_image_count: int) -> None:
        """Lower `max_images` below `rejected_image_count`, or raise `error` if that cannot help."""
        max_images = min(error.max_images, rejected_image_count - 1)
        if max_images < min(error.max_images, 1):
            raise error
        self.max_images = max_images
