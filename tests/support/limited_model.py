"""A model script that rejects requests above a context window or an image limit, as each provider's server does."""

from tests.support.model_server import ScriptedReply

TOKENS_PER_IMAGE = 1200
OVERFLOW_MESSAGES = {
    "anthropic": "prompt is too long: {size} tokens > {window} maximum",
    "openai": "Your input exceeds the context window of this model. Please adjust your input and try again.",
    "google": "The input token count ({size}) exceeds the maximum number of tokens allowed ({window}).",
    "compatible": "request ({size} tokens) exceeds the available context size ({window} tokens), try increasing it",
}


class LimitedModel:
    """Passes the requests that fit to `script`, and keeps them in `accepted_requests`."""

    def __init__(self, script, window=10**9, max_images=10**9, characters_per_token=3.5):
        self.script = script
        self.window = window
        self.max_images = max_images
        self.characters_per_token = characters_per_token
        self.accepted_requests = []
        self.rejected_count = 0

    def count_tokens(self, request):
        text_tokens = len(request.system + request.text) / self.characters_per_token
        return int(text_tokens) + TOKENS_PER_IMAGE * len(request.images)

    def __call__(self, request):
        if rejection := self._get_rejection(request):
            self.rejected_count += 1
            return rejection
        self.accepted_requests.append(request)
        return self.script(request)

    def _get_rejection(self, request):
        if request.images and not self.max_images:
            return ScriptedReply("image input is not supported - hint: provide the mmproj", status=500)
        if len(request.images) > self.max_images:
            return ScriptedReply(f"At most {self.max_images} image(s) may be provided in one prompt.", status=400)
        if (size := self.count_tokens(request)) > self.window:
            return ScriptedReply(OVERFLOW_MESSAGES[request.provider].format(size=size, window=self.window), status=400)
        return None
