"""The built-in protocols. Each builds requests and reads responses, and does no I/O."""

from niceeval_adapter_http.protocols.ai_sdk import AiSdk
from niceeval_adapter_http.protocols.base import Dialogue
from niceeval_adapter_http.protocols.chat import Chat
from niceeval_adapter_http.protocols.responses import Responses

PROTOCOLS: dict[str, type[Dialogue]] = {
    "openai-chat": Chat,
    "openai-responses": Responses,
    "ai-sdk": AiSdk,
}
