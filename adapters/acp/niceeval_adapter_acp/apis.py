"""The model APIs that an agent may speak, and the variables by which each is usually set."""

import attrs


@attrs.frozen(kw_only=True)
class Api:
    """One API's own address, and the variables that its maker's programs read."""

    default_url: str
    url_variable: str
    key_variable: str
    model_variable: str

    def variables(self, *, url: str, key: str, model: str) -> dict[str, str]:
        return {self.url_variable: url, self.key_variable: key, self.model_variable: model}


APIS = {
    "openai": Api(
        default_url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        key_variable="OPENAI_API_KEY",
        model_variable="OPENAI_MODEL",
    ),
    "anthropic": Api(
        default_url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        key_variable="ANTHROPIC_API_KEY",
        model_variable="ANTHROPIC_MODEL",
    ),
    "gemini": Api(
        default_url="https://generativelanguage.googleapis.com",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        key_variable="GEMINI_API_KEY",
        model_variable="GEMINI_MODEL",
    ),
}
