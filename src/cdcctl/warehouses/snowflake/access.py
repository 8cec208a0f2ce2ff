"""A folder's way into Snowflake: its settings, keys and logins. It needs no pipeline."""

from collections.abc import Mapping
from typing import Any

from cdcctl import settings as configuration
from cdcctl.errors import UsageError
from cdcctl.folder.files import Document
from cdcctl.folder.home import Home
from cdcctl.settings import Settings
from cdcctl.warehouses.snowflake import sessions
from cdcctl.warehouses.snowflake.account import HOLDERS, Account, Holder, Objects, parse_account
from cdcctl.warehouses.snowflake.keys import Key, Keys
from cdcctl.warehouses.snowflake.landings import Landings
from cdcctl.warehouses.snowflake.sessions import Session

_PASSPHRASE = "snowflake_key_passphrase"


class Access:
    def __init__(self, home: Home, settings: Settings, passphrase: str | None = None) -> None:
        self.home = home
        self.settings = settings
        self.objects = Objects.of(settings, home.config.read().id if home.exists() else "")
        self.keys = Keys(home, passphrase or home.secrets.read().snowflake_passphrase)
        self.landings = Document(home.path / "snowflake.json", Landings)
        self.audit_request = home.run / "snowflake.audit"
        self.merge_request = home.run / "snowflake.merge"
        self._account = parse_account(settings.snowflake_account) if settings.snowflake_account else None

    @classmethod
    def here(cls, flags: Mapping[str, Any] | None = None) -> "Access":
        """By what this command was given, and else by what the folder remembers."""
        given = configuration.load(flags)
        home = Home(given.home)
        remembered = home.config.read().settings if home.exists() else {}
        own = {name: getattr(given, name) for name in given.model_fields_set if name.startswith("snowflake_")}
        return cls(home, configuration.validated(remembered | own | {"home": home.path}), given_passphrase(given))

    @property
    def in_use(self) -> bool:
        """Whether the folder holds a pipeline whose warehouse is Snowflake."""
        return "snowflake" in self.settings.warehouse and self.home.config.read().demo is not None

    @property
    def account(self) -> Account:
        if self._account is None:
            raise UsageError(
                "No Snowflake account is named.",
                "Run `cdcctl keys gen` and `cdcctl snowflake bootstrap`, or set CDCCTL_SNOWFLAKE_ACCOUNT.",
            )
        return self._account

    @property
    def destination(self) -> str:
        return f"{self.account.url}/{self.objects.database}/{self.objects.schema}"

    def generate_keys(self) -> list[Holder]:
        """Makes the keys that are missing, and returns whose they are."""
        self.home.create()
        with self.home.exclusively("keys gen"):
            missing = [holder for holder in HOLDERS if not self.keys.path(holder).exists()]
            # Those that exist come first, so that a wrong passphrase locks no new key.
            for holder in sorted(HOLDERS, key=missing.__contains__):
                self.keys.ensure(self.keys.path(holder), self.keys.passphrase)
        return missing

    def remember(self) -> None:
        """Keeps the names for `up`. A pipeline that uses Snowflake changes them through `up` alone."""
        if not self.in_use:
            chosen = {name for name in self.settings.model_fields_set if name.startswith("snowflake_")} - {_PASSPHRASE}
            with self.home.editing() as config:
                config.settings |= self.settings.model_dump(mode="json", include=chosen)
                config.settings["snowflake_account"] = self.settings.snowflake_account or self.account.url

    def admin(self) -> Session:
        """The administrator's connection also names the account, where no setting does."""
        session = sessions.log_in_as_admin(self.settings.snowflake_connection)
        self._account = self._account or session.account
        if session.account != self._account and self._account.name.replace("_", "-") not in _names_of(session):
            session.close()
            raise UsageError(
                f"The administrator's connection is to {session.account.host}, and the pipeline's account is "
                f"{self._account.host}.",
                "Name another with --connection, or correct CDCCTL_SNOWFLAKE_ACCOUNT.",
            )
        return session

    def log_in(
        self, holder: Holder, purpose: str = "check", key: Key | None = None, seconds: int = sessions.QUERY_SECONDS
    ) -> Session:
        """`purpose` goes in the query tag."""
        names, private = self.objects, (key or self.keys.of(holder)).private
        place = None if holder == "sink" else names
        return sessions.log_in(self.account, names.users[holder], private, names.roles[holder], place, purpose, seconds)

    def ask_for_audit(self) -> None:
        self.audit_request.touch()


def given_passphrase(given: Settings) -> str | None:
    return given.snowflake_key_passphrase.get_secret_value() if given.snowflake_key_passphrase else None


def _names_of(session: Session) -> list[str]:
    """An account goes by its name in its organisation, and by a locator."""
    (row,) = session.rows("SELECT CURRENT_ORGANIZATION_NAME() || '-' || CURRENT_ACCOUNT_NAME(), CURRENT_ACCOUNT()")
    return [str(name).lower().replace("_", "-") for name in row.values()]
