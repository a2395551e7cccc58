"""SDK clients, one module per provider, named as in `PROVIDER:NAME`. Each is imported on first use."""

CLIENT_CLASS_PATHS = {
    ("anthropic", "anthropic"): "anthropic:AnthropicClient",
    ("openai", "openai"): "openai:OpenAIClient",
    ("google", "google"): "google:GoogleClient",
    ("compatible", "compatible"): "compatible:ChatCompletionsClient",
    ("bedrock", "anthropic"): "bedrock:BedrockClient",
    ("vertex", "anthropic"): "vertex:VertexClaudeClient",
    ("vertex", "google"): "vertex:VertexGeminiClient",
    ("azure", "openai"): "azure:AzureOpenAIClient",
    ("foundry", "anthropic"): "foundry:FoundryClient",
}
"""By `ModelSpec.provider` and `ModelSpec.api`, the module and name of the `ProviderClient` subclass."""

BATCH_CLIENT_CLASS_PATHS = {
    "anthropic": "anthropic_batches:AnthropicBatchClient",
    "openai": "openai_batches:OpenAIBatchClient",
    "google": "google_batches:GoogleBatchClient",
}
"""By provider that has a batch API, the module and name of the `BatchClient` subclass."""
