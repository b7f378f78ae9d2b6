"""What the CLI keeps under HOME. Each generation reads only its own model config."""

import json
import os
import sys
import time

from . import rig, schemas

HOME = os.environ.get("ZCODE_DATA_BASE_DIR") or os.environ["HOME"]
_TABLES = """
PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF;
CREATE TABLE IF NOT EXISTS session(id PRIMARY KEY, time_created);
CREATE TABLE IF NOT EXISTS message(id PRIMARY KEY, session_id, sequence, time_created, data);
CREATE TABLE IF NOT EXISTS part(
    id PRIMARY KEY, message_id, session_id, sequence, time_created, data);
"""


def now():
    return int(time.time() * 1000)


class Config:
    """Read once, at the start. `providers` is `{id: (url, key, models)}`."""

    def __init__(self):
        self.providers, self.default = {}, None
        try:
            self._read_old() if rig.is_old() else self._read_current()
        except (OSError, ValueError, KeyError) as error:
            print(f"no usable model config: {error!r}", file=sys.stderr, flush=True)

    def _read_old(self):
        with open(f"{HOME}/.zcode/cli/config.json") as file:
            config = json.load(file)
        for name, each in config["provider"].items():
            if each["kind"] not in ("anthropic", "openai", "openai-compatible"):
                raise ValueError(each["kind"])
            options = each["options"]
            self.providers[name] = options["baseURL"], options["apiKey"], list(each["models"])
        provider, model = config["model"]["main"].rsplit("/", 1)
        self.default = {"providerId": provider, "modelId": model}

    def _read_current(self):
        table = os.environ.get("ZCODE_BUILTIN_PROVIDER_CONFIG_FILE")
        if not os.path.isfile(table := table or f"{rig.FOLDER}/provider/zcode-builtin.json"):
            rig.die("The built-in provider table was not found")
        with open(table) as file:
            rules = json.load(file).get("config", {}).get("providerConfigRules", {})
        templates = {each["templateId"]: each["config"] for each in rules.get("templateRules", [])}
        path = os.environ.get("ZCODE_PERSONAL_PROVIDER_CONFIG_FILE")
        with open(path or f"{HOME}/.zcode/v2/provider_config.json") as file:
            config = json.load(file)
        if found := schemas.problems(config, schemas.PROVIDER_CONFIG):
            raise ValueError(found)
        for rule in config["config"]["providerConfigRules"]["providerRules"]:
            each, template = rule["config"], templates.get(rule.get("templateId"), {})
            api = template.get("api", {}) | each.get("api", {})
            models = template.get("builtinModelIds", []) + each.get("personalModelIds", [])
            self.providers[rule["providerId"]] = api["baseUrl"], each["access"]["apiKey"], models
        self.default = config["config"]["defaultModelSelection"]

    def choose(self, selection):
        """The URL, key and name of a model."""
        if self.default is None:
            raise rig.RpcError(-32603, "Model config is missing")
        selection = selection or self.default
        url, key, models = self.providers.get(selection["providerId"], ("", "", []))
        if selection["modelId"] not in models:
            message = f"Model not found: {selection['modelId']}"
            raise rig.RpcError(-32603, message, {"code": "model_not_found"})
        return url, key, selection["modelId"]


def load(session_id):
    try:
        with open(f"{HOME}/.zcode/cli/sessions/{session_id}.json") as file:
            return json.load(file)
    except OSError:
        raise rig.RpcError(-32004, f"Session not found: {session_id}") from None


def save(session_id, state):
    """Resuming uses a file of the stand-in's own, since Python may lack sqlite3."""
    for folder in ("sessions", "db"):
        os.makedirs(f"{HOME}/.zcode/cli/{folder}", exist_ok=True)
    with open(f"{HOME}/.zcode/cli/sessions/{session_id}.json", "w") as file:
        file.write(json.dumps(state))


def save_rows(session_id, messages):
    try:
        import sqlite3
    except ImportError:
        return
    database = sqlite3.connect(f"{HOME}/.zcode/cli/db/db.sqlite", timeout=60)
    database.executescript(_TABLES)
    with database:
        database.execute("INSERT OR IGNORE INTO session VALUES (?,?)", (session_id, now()))
        # Backwards, so that a reader who ignores `sequence` gets the order wrong.
        for number, message in reversed(list(enumerate(messages))):
            info = dict(message["info"])
            name = info.pop("messageId")
            row = name, session_id, number, now(), json.dumps(info)
            database.execute("INSERT OR IGNORE INTO message VALUES (?,?,?,?,?)", row)
            for place, part in reversed(list(enumerate(message["parts"]))):
                stored = {key.replace("callId", "callID"): value for key, value in part.items()}
                row = f"{name}_{place}", name, session_id, place, now(), json.dumps(stored)
                database.execute("INSERT OR IGNORE INTO part VALUES (?,?,?,?,?,?)", row)
    database.close()
