"""What the CLI accepts. A key that ends with `?` is optional, and a tuple is a choice."""

MODES = ("plan", "build", "edit", "yolo")
_ID = (int, str)
_SESSION = {"sessionId": str}
_PAIRS = [{"name": str, "value": (str, "")}]
_WORKSPACE = {"workspacePath": str, "workspaceKey": str}
_SETTINGS = {
    "thoughtLevel?": str,
    "toolAllowlist?": [str],
    "toolDenylist?": [str],
    "mcpServers?": [
        (
            {"name": str, "command": str, "args": [(str, "")], "env": _PAIRS},
            {"name": str, "type": ("http", "sse"), "url": str, "headers": _PAIRS},
        )
    ],
}
ENVELOPE = (
    {"id?": _ID, "method": str, "params?": dict},
    {"id": _ID, "result": object},
    {"id": _ID, "error": {"code": int, "message": str, "data?": object}},
)
REPLIES = {
    "session/requestRuntimePreferences": {
        "nativeSearchEnhancementsEnabled": bool,
        "memoryEnabled?": bool,
        "askUserQuestionAutoResolutionEnabled?": bool,
        "modelContextBudgetStrategy?": str,
    },
    "interaction/requestPermission": {"decision": ("allow", "deny"), "reason?": str},
    "interaction/requestUserInput": {
        "action": ("accept", "decline", "cancel"),
        "content?": dict,
        "reason?": str,
    },
    "interaction/requestProviderRuntimeHeaders": {"headersApplied": bool},
    "interaction/requestCredentialCipher": {"cipher": str},
}
_PROVIDER_RULE = {
    "providerId": str,
    "providerName": str,
    "templateId?": str,
    "config": {
        "group": "standard-personal",
        "access": {"type": ("api-key", "zhipu-coding-plan-api-key"), "apiKey": str},
        "api?": {
            "type?": ("anthropic-messages", "openai-chat-completions", "openai-responses"),
            "baseUrl?": str,
        },
        "personalModelIds?": [str],
    },
}
PROVIDER_CONFIG = {
    "schemaVersion": 1,
    "config": {
        "providerConfigRules": {"providerRules": [_PROVIDER_RULE]},
        "modelConfigRules": {"providerModelRules": list, "manualProviderModelRules": list},
        "defaultModelSelection": {"providerId": str, "modelId": str},
    },
}


def requests(old):
    model = {"providerId": str, "modelId": str}
    model |= {"variant?": str} if old else {"options?": {"reasoningLevel": str}}
    return {
        "session/create": {
            "workspace": _WORKSPACE,
            "mode?": MODES if old else (*MODES, "guarded"),
            "model?": model,
            "persistence?": ("immediate", "deferred"),
            "titleGenerationEnabled?": bool,
            **_SETTINGS,
        },
        "session/subscribe": {
            **_SESSION,
            "deliveryKind": "desktop-continuous",
            "afterSeq?": int,
            "includeSnapshot?": bool,
        },
        "session/send": {**_SESSION, "content": str, "inputId?": str, "toolDenylist?": [str]}
        | ({"runtimeModel?": dict} if old else {}),
        "session/read": {**_SESSION, "messageLimit?": int},
        "mcp/list": {"workspace": _WORKSPACE, "mcpServers?": _SETTINGS["mcpServers?"]},
        "session/messages": {**_SESSION, "direction?": ("forward", "backward")},
        "session/events": {**_SESSION, "afterSeq?": int, "limit?": int},
        "session/stop": _SESSION,
        "session/close": _SESSION,
        "session/resume": {**_SESSION, "workspace?": _WORKSPACE, **_SETTINGS},
        "session/setThoughtLevel": {**_SESSION, "thoughtLevel": str},
        "v4/command": {
            **_SESSION,
            "commandId": str,
            "clientId": str,
            "type": "stop",
            "payload": {},
            "issuedAt": int,
        },
    }


def problems(value, schema, path="$"):
    """Each way in which `value` does not fit. A `str` may not be empty."""
    if isinstance(schema, tuple):
        return min((problems(value, choice, path) for choice in schema), key=len)
    if isinstance(schema, dict) and isinstance(value, dict):
        known = {key.rstrip("?"): inner for key, inner in schema.items()}
        found = [f"{path}.{key}: required" for key in known if key in schema and key not in value]
        for key, inner in value.items():
            where = f"{path}.{key}"
            found += problems(inner, known[key], where) if key in known else [f"{where}: unknown"]
        return found
    if isinstance(schema, list) and isinstance(value, list):
        return [each for item in value for each in problems(item, schema[0], f"{path}[]")]
    if isinstance(schema, type):
        fits = schema is object or (type(value) is schema and value != "")
    else:
        fits = value == schema
    return [] if fits else [f"{path}: invalid"]
