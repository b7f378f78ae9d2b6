"""Which credential Claude Code gets, and where it sends it. No I/O.

What the experiment states goes before what the operator's environment happens to hold, and only
the chosen credential is passed on: given several, the CLI would pick by rules of its own.
"""

from collections.abc import Mapping
from urllib.parse import urlsplit

import attrs

from niceeval_core.extend import secret_values

KEY, URL = "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"
GOOGLE_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
BEARER, SUBSCRIPTION = "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"
HELPER, HEADERS = "apiKeyHelper", "ANTHROPIC_CUSTOM_HEADERS"
_SUBSCRIPTION_PREFIX = "sk-ant-oat"
_KINDS = {
    KEY: "the API key",
    BEARER: "the bearer token",
    SUBSCRIPTION: "the subscription's token",
    HELPER: "the command",
}


@attrs.frozen(kw_only=True)
class Cloud:
    """A cloud that serves Claude, by the variables that the CLI reads for it.

    One of `logins` is a credential. `settings` say where and as whom, and hold no secret. With no
    login, the CLI goes by what `otherwise` describes.
    """

    title: str
    switch: str
    url: str
    logins: tuple[str, ...]
    with_login: tuple[str, ...] = ()
    settings: tuple[str, ...]
    otherwise: str = "the machine's own role"


BEDROCK = Cloud(
    title="Amazon Bedrock",
    switch="CLAUDE_CODE_USE_BEDROCK",
    url="ANTHROPIC_BEDROCK_BASE_URL",
    logins=(
        *("CLAUDE_CODE_SKIP_BEDROCK_AUTH", "AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID"),
        *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
    ),
    with_login=("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN"),
    settings=("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_EC2_METADATA_DISABLED"),
)
VERTEX = Cloud(
    title="Google Vertex AI",
    otherwise="gcloud's login or the machine's own role",
    switch="CLAUDE_CODE_USE_VERTEX",
    url="ANTHROPIC_VERTEX_BASE_URL",
    logins=("CLAUDE_CODE_SKIP_VERTEX_AUTH", GOOGLE_FILE),
    settings=(
        "CLOUD_ML_REGION",
        "ANTHROPIC_VERTEX_PROJECT_ID",
        "GOOGLE_CLOUD_PROJECT",
        "CLAUDE_CODE_GOOGLE_CREDENTIAL_HOSTS",
        "METADATA_SERVER_DETECTION",
    ),
)
FOUNDRY = Cloud(
    title="Microsoft Foundry",
    switch="CLAUDE_CODE_USE_FOUNDRY",
    url="ANTHROPIC_FOUNDRY_BASE_URL",
    logins=(
        "CLAUDE_CODE_SKIP_FOUNDRY_AUTH",
        *("ANTHROPIC_FOUNDRY_AUTH_TOKEN", "ANTHROPIC_FOUNDRY_API_KEY"),
    ),
    settings=("ANTHROPIC_FOUNDRY_RESOURCE",),
)
_CLOUDS = (BEDROCK, VERTEX, FOUNDRY)
ROUTE = (KEY, BEARER, URL, *(name for cloud in _CLOUDS for name in (cloud.switch, cloud.url)))
"""The variables that decide where requests go, and as whom."""


@attrs.frozen(kw_only=True, repr=False)
class Offered:
    """All that may hold a login: two arguments, `env=`, the settings file and the environment.

    `file` is that file's `env`, with its `apiKeyHelper` as one more entry.
    """

    api_key: str | None
    base_url: str | None
    env: Mapping[str, str]
    file: Mapping[str, str]
    machine: Mapping[str, str]

    def stated(self, name: str) -> str:
        """A variable as the experiment sets it. The CLI lays the settings file over the rest."""
        return self.file.get(name, self.env.get(name, "")).strip()

    def place_of(self, name: str) -> str:
        if name in self.file:
            return f"the settings file's {name}"
        return f"{name} of env=" if name in self.env else name


@attrs.frozen(kw_only=True, repr=False)
class Login:
    """The chosen credential: in `words` that hold no secret, and as variables for the CLI.

    `words` is None if there is none. `problem` says why no attempt could work.
    """

    words: str | None
    env: Mapping[str, str]
    cloud: Cloud | None = None
    problem: str | None = None


def choose(offered: Offered) -> Login:
    """The experiment's cloud, else its key or token, else the environment's key, cloud or token."""
    machine = offered.machine
    if cloud := next((it for it in _CLOUDS if is_on(offered.stated(it.switch))), None):
        return _on_cloud(cloud, offered)
    given_key = (offered.api_key or "").strip()
    stated = [name for name in _KINDS if offered.stated(name)]
    url = machine.get(URL, "") if offered.base_url is None else offered.base_url
    if (own_url := offered.file.get(URL, url).rstrip("/")) != url.rstrip("/"):
        only_its_own = stated and not set(stated) & set(offered.env)
        if offered.base_url or not only_its_own:
            return Login(words=URL, env={}, problem=_redirected(URL, own_url))
        # The file brings its own endpoint and its own credential, and gets no other.
        given_key = url = ""
    # A key that the sandbox holds for the eval's own use would outrank a token.
    env = {KEY: "", URL: url} if url else {KEY: ""}
    # The CLI sends all of these that it has, but for a subscription's token beside another.
    sent = [name for name in stated if name != SUBSCRIPTION or not (given_key or stated[1:])]
    words = [f"{_KINDS[name]} in {offered.place_of(name)}" for name in sent]
    if given_key and KEY not in stated:
        login = _with_key(given_key, "api_key=", env)
        return attrs.evolve(login, words=" and ".join([login.words or "", *words]))
    if stated:
        return Login(words=" and ".join(words), env=env)
    if offered.api_key is None and (key := machine.get(KEY, "").strip()):
        return _with_key(key, KEY, env)
    for cloud in _CLOUDS:
        is_ruled_out = cloud.switch in {**offered.env, **offered.file}
        if is_on(machine.get(cloud.switch, "")) and not is_ruled_out:
            return _on_cloud(cloud, offered)
    for name in (BEARER, SUBSCRIPTION):
        if token := machine.get(name, "").strip():
            return Login(words=f"{_KINDS[name]} in {name}", env={**env, name: token})
    return Login(words=None, env=env)


def passed_over(offered: Offered, login: Login) -> list[str]:
    """The logins in the operator's environment that the CLI will not get."""
    names = (KEY, BEARER, SUBSCRIPTION, *(cloud.switch for cloud in _CLOUDS))
    used = {*login.env.values(), *(offered.stated(name) for name in names)}
    return [n for n in names if is_on(it := offered.machine.get(n, "").strip()) and it not in used]


def headers_in(variables: Mapping[str, str]) -> dict[str, str]:
    lines = variables.get(HEADERS, "").splitlines()
    return {name.strip(): value.strip() for name, _, value in (it.partition(":") for it in lines)}


def secrets_in(variables: Mapping[str, str]) -> list[str]:
    named = {name: value for name, value in variables.items() if name != GOOGLE_FILE}
    tokens = (variables.get(name, "").strip() for name in (KEY, BEARER, SUBSCRIPTION))
    return [*secret_values(named), *secret_values(headers_in(variables)), *filter(None, tokens)]


def is_on(value: str) -> bool:
    return value.lower() not in ("", "0", "false", "no", "off")


def host_of(url: str) -> str:
    """An address without its credentials or its port."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return f"{parts.hostname}{parts.path}" if parts.hostname else ""


def _with_key(key: str, origin: str, env: Mapping[str, str]) -> Login:
    # `claude setup-token` prints a token that looks like a key, and works only as what it is.
    name = SUBSCRIPTION if key.startswith(_SUBSCRIPTION_PREFIX) else KEY
    return Login(words=f"{_KINDS[name]} in {origin}", env={**env, name: key})


def _on_cloud(cloud: Cloud, offered: Offered) -> Login:
    machine = offered.machine
    names = [cloud.url, *cloud.settings]
    names += [name for name in machine if cloud is VERTEX and name.startswith("VERTEX_REGION_")]
    stated = [name for name in cloud.logins if is_on(offered.stated(name))]
    # Half of one login and half of another would be neither.
    if not stated:
        names += [*cloud.logins, *cloud.with_login]
    env = {cloud.switch: "1", **{name: machine[name] for name in names if machine.get(name)}}
    if offered.base_url:
        env[cloud.url] = offered.base_url
    found = [name for name in cloud.logins if is_on(env.get(name, ""))]
    origin = offered.place_of(stated[0]) if stated else next(iter(found), cloud.otherwise)
    problem = None
    url = offered.env.get(cloud.url, env.get(cloud.url, ""))
    own_url = offered.file.get(cloud.url, url)
    if own_url != url and (offered.base_url or not set(stated) & set(offered.file)):
        problem = _redirected(cloud.url, own_url)
    elif cloud is BEDROCK and not (found or stated) and _needs_a_profile(offered):
        problem = (
            "Claude Code gets a fresh home, which has no AWS profile. Export its credentials "
            'first: eval "$(aws configure export-credentials --format env)"'
        )
    return Login(words=f"{cloud.title}, with {origin}", env=env, cloud=cloud, problem=problem)


def _needs_a_profile(offered: Offered) -> bool:
    """Without its files, the CLI would fail, or go on as whatever role the machine has."""
    has_files = offered.stated("AWS_CONFIG_FILE") or offered.stated("AWS_SHARED_CREDENTIALS_FILE")
    return not has_files and bool(
        offered.stated("AWS_PROFILE") or offered.machine.get("AWS_PROFILE")
    )


def _redirected(variable: str, url: str) -> str:
    return (
        f"the settings file sets {variable}, so your credential would go to "
        f"{host_of(url) or 'another address'}. Take it out of the file, or pass the same address "
        "as base_url="
    )
