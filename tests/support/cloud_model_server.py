"""A scripted model server that authenticates requests as Bedrock, Vertex AI and Azure do, with dummy credentials."""

import json
import os
import re
from functools import cache

from tests.support.model_server import ModelServer

AWS_SECRET_KEY = "dummy-aws-secret"
AWS_SESSION_TOKEN = "dummy-aws-session-token-0123456789"
GOOGLE_ACCESS_TOKEN = "dummy-google-access-token-0123456789"
_CLOUD_VARIABLE_PATTERN = (
    r"AWS_|AZURE_|GOOGLE_(CLOUD|VERTEX|GENAI)|GCLOUD_|CLOUD_ML_|ANTHROPIC_(BEDROCK|VERTEX|FOUNDRY)"
)


class CloudModelServer(ModelServer):
    """Also serves Google's token endpoint, and rejects a Bedrock request whose signature is wrong."""

    def configure_environment(self, monkeypatch, directory):
        """Replace all cloud variables with dummy credentials and this server's URL, so that no SDK looks elsewhere."""
        account_path = directory / "service-account.json"
        account = {"type": "service_account", "project_id": "dummy-project", "client_email": "judge@example.invalid"}
        account_path.write_text(
            json.dumps({**account, "private_key": _generate_key(), "token_uri": f"{self.url}/token"})
        )
        for name in [name for name in os.environ if re.match(_CLOUD_VARIABLE_PATTERN, name)]:
            monkeypatch.delenv(name)
        variables = {
            "AWS_ACCESS_KEY_ID": "dummy-aws-id",
            "AWS_SECRET_ACCESS_KEY": AWS_SECRET_KEY,
            "AWS_SESSION_TOKEN": AWS_SESSION_TOKEN,
            "AWS_REGION": "eu-west-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(directory / "aws-config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(directory / "aws-credentials"),
            "GOOGLE_APPLICATION_CREDENTIALS": str(account_path),
            "NO_GCE_CHECK": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "AZURE_OPENAI_API_KEY": "dummy-azure-key",
            "ANTHROPIC_FOUNDRY_API_KEY": "dummy-foundry-key",
            "AZURE_OPENAI_ENDPOINT": self.url,
        }
        for name in ("ANTHROPIC_BEDROCK", "ANTHROPIC_VERTEX", "GOOGLE_VERTEX", "ANTHROPIC_FOUNDRY"):
            variables[f"{name}_BASE_URL"] = self.url
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    def handle_request(self, handler, content):
        if handler.path == "/token":
            handler.send_content({"access_token": GOOGLE_ACCESS_TOKEN, "expires_in": 3600})
        elif handler.get_headers().get("authorization", "").startswith("AWS4") and not _has_valid_signature(
            handler, content
        ):
            handler.send_content({"message": "The request signature does not match."}, 403)
        else:
            super().handle_request(handler, content)


def _has_valid_signature(handler, content):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    headers = handler.get_headers()
    pattern = r"/\d+/(.+)/bedrock/aws4_request, SignedHeaders=(.+), Signature=(.+)"
    region, signed_names, signature = re.search(pattern, headers["authorization"]).groups()
    signed_headers = {name: headers.get(name, "") for name in signed_names.split(";")}
    request = AWSRequest("POST", f"http://{headers['host']}{handler.path}", signed_headers, content)
    request.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials("dummy-aws-id", AWS_SECRET_KEY), "bedrock", region)
    return signature == signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)


@cache
def _generate_key():
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    return (
        rsa.generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    )
