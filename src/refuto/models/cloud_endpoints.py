"""Resolves the default base URLs of the cloud platforms from the variables that their SDKs read."""

import os
from importlib.util import find_spec

from refuto.errors import MissingToolError, ModelError
from refuto.schema.model_spec import ModelApi, ModelSpec


def resolve_cloud_base_url(spec: ModelSpec) -> str:
    """Return the base URL of `spec`, whose provider is a cloud platform. Raise `ModelError` if none is configured."""
    if spec.provider == "bedrock":
        return (
            _get_variable("ANTHROPIC_BEDROCK_BASE_URL") or f"https://bedrock-runtime.{get_aws_region()}.amazonaws.com"
        )
    if spec.provider == "vertex":
        variable = "ANTHROPIC_VERTEX_BASE_URL" if spec.api == "anthropic" else "GOOGLE_VERTEX_BASE_URL"
        return _get_variable(variable) or _build_vertex_url(get_vertex_location(spec.api))
    variable = "AZURE_OPENAI_ENDPOINT" if spec.provider == "azure" else "ANTHROPIC_FOUNDRY_BASE_URL"
    if url := _get_variable(variable):
        return url
    if spec.provider == "foundry" and (resource := _get_variable("ANTHROPIC_FOUNDRY_RESOURCE")):
        return f"https://{resource}.services.ai.azure.com/anthropic"
    raise ModelError(f"{spec} needs the URL of an Azure resource. Set {variable}, or pass --base-url.")


def get_aws_region() -> str:
    """Return the region from the environment or the AWS profile. Raise `ModelError` if neither has one."""
    if region := _get_variable("AWS_REGION", "AWS_DEFAULT_REGION"):
        return region
    require_boto3()
    import boto3
    from botocore.exceptions import BotoCoreError

    try:
        region = boto3.Session().region_name
    except BotoCoreError as error:
        raise ModelError(f"The AWS configuration cannot be read: {error}") from None
    if not region:
        raise ModelError("There is no region for Bedrock. Set AWS_REGION.")
    return str(region)


def require_boto3() -> None:
    if find_spec("boto3") is None:
        raise MissingToolError("Bedrock needs boto3. Install Refuto with its `bedrock` extra.")


def get_vertex_location(api: ModelApi) -> str:
    claude_location = _get_variable("CLOUD_ML_REGION") if api == "anthropic" else None
    return claude_location or _get_variable("GOOGLE_CLOUD_LOCATION") or "global"


def _build_vertex_url(location: str) -> str:
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"


def _get_variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)
