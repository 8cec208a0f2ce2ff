"""All the settings, as one model."""

from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from cdcctl.settings.core import CoreSettings
from cdcctl.settings.external import ExternalSettings
from cdcctl.settings.monitoring import MonitoringSettings

PREFIX = "CDCCTL_"


class Settings(ExternalSettings, MonitoringSettings, CoreSettings, BaseSettings):
    model_config = SettingsConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # Only `load` reads the environment: daemons must see what `up` saw, and nothing else.
        return (init_settings,)


TABLE_RULES = "table_rules"
SECRETS = tuple(name for name, field in Settings.model_fields.items() if "SecretStr" in str(field.annotation))
