"""A ChatGPT login: the file that `codex login` writes, and the part of it that an attempt gets."""

import base64
import json
from datetime import UTC, datetime, timedelta

import attrs

import niceeval_core as ne
from niceeval_core.extend import CliAgent, CliHome, json_fields as fields

RENEW = "Run `codex` or `codex login` on this machine to renew it, then run again"
_SOON = timedelta(hours=1)


@attrs.frozen(kw_only=True, repr=False)
class Login:
    """`withheld` are the file's other secrets, which stay on this machine."""

    path: str
    access_token: str
    id_token: str
    account_id: str | None
    withheld: tuple[str, ...]

    def secrets(self) -> list[str]:
        return [self.access_token, self.id_token, *self.withheld]

    @property
    def expires_at(self) -> datetime | None:
        """None if the token does not say."""
        try:
            claims = json.loads(base64.urlsafe_b64decode(self.access_token.split(".")[1] + "=="))
            return datetime.fromtimestamp(claims["exp"], UTC)
        except (LookupError, ValueError, TypeError, OverflowError, OSError):
            return None

    def describe(self) -> str:
        expires_at = self.expires_at
        until = f", which is valid until {_shown(expires_at)}" if expires_at else ""
        return f"the ChatGPT login in {self.path}{until}"

    def refuse_if_expired(self) -> None:
        expires_at = self.expires_at
        if expires_at and expires_at <= datetime.now(UTC):
            raise ne.ExperimentFatalError(
                f"The ChatGPT login in {self.path} expired at {_shown(expires_at)}. {RENEW}"
            )

    def warn_if_expiring(self, ctx: ne.Context) -> None:
        expires_at = self.expires_at
        if expires_at and expires_at <= datetime.now(UTC) + _SOON:
            ctx.diagnostic(
                "login-expiring",
                f"the ChatGPT login in {self.path} expires at {_shown(expires_at)}, and the "
                "experiment halts then. `codex login` renews it",
            )

    async def lend(self, home: CliHome, ctx: ne.Context) -> None:
        """Log Codex in, with no means to refresh the tokens.

        A refresh token works once. An attempt that used a copy would log out the operator and
        every other attempt, and would get new tokens that nobody knows to redact.
        """
        for secret in self.secrets():
            ctx.add_secret(secret)
        self.refuse_if_expired()
        tokens = {
            "access_token": self.access_token,
            "id_token": self.id_token,
            "account_id": self.account_id,
            "refresh_token": "",
        }
        # In this mode Codex leaves refreshing, and revoking at `codex logout`, to someone else.
        content = {
            "auth_mode": "chatgptAuthTokens",
            "tokens": tokens,
            "last_refresh": datetime.now(UTC).isoformat(),
        }
        # The home has only a link, because `persist=` may store what is in it.
        path = f"{await home.sandbox.scratch('codex-login')}/auth.json"
        await home.sandbox.write_text(path, json.dumps(content))
        await home.sandbox.run("ln", "-sf", path, f"{home.path}/.codex/auth.json", check=True)


def read_login(path: str) -> Login:
    """Read it for each attempt, since the operator's own Codex may have renewed it."""
    try:
        content = fields.mapping(json.loads(CliAgent.read_login_file(path)))
    except OSError as error:
        raise _unusable(path, f"auth_file= cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise _unusable(path, "auth_file= is not JSON") from None
    tokens = {key: fields.text(it) for key, it in fields.mapping(content.get("tokens")).items()}
    if not (tokens.get("access_token") and tokens.get("id_token")):
        raise _unusable(path, "auth_file= holds no ChatGPT login (an API key goes in api_key=)")
    others = (tokens.get("refresh_token"), fields.text(content.get("OPENAI_API_KEY")))
    return Login(
        path=path,
        access_token=tokens["access_token"],
        id_token=tokens["id_token"],
        account_id=tokens.get("account_id") or None,
        withheld=tuple(filter(None, others)),
    )


def _unusable(path: str, cause: str) -> ne.ConfigError:
    fix = "write ~/.codex/auth.json with `codex login -c cli_auth_credentials_store=file`"
    return ne.ConfigError(where=path, cause=cause, fix=fix)


def _shown(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
