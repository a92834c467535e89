"""How the pipeline runs under Airflow, and its retention limits."""

from typing import Annotated, Literal

from pydantic import Field, SecretStr, StringConstraints, field_validator

from ltv_ranker.settings.section import SettingsSection

Login = Annotated[str, StringConstraints(pattern=r"^[\w.@-]+$")]


class OperationSettings(SettingsSection):
    """Airflow, approvals, notifications and retention."""

    port: int = Field(8080, ge=1, le=65535, description="The port of Airflow's UI, on 127.0.0.1.")
    logins: list[Login] = Field(
        ["admin"],
        min_length=1,
        description="The user names of Airflow's UI. Each gets a password, and decisions record the name.",
    )
    workers: int = Field(4, ge=2, le=64, description="The number of tasks that Airflow runs concurrently.")
    wait_hours: float = Field(12, ge=0, le=23, description="How long after a day's end its files may take to land.")
    approve: list[Literal["value", "bandit"]] = Field(
        [], description='Artifacts that a person must approve before promotion, as in ["value"].'
    )
    webhook: SecretStr | None = Field(None, description="A URL that is notified of failures and pending approvals.")
    keep_versions: int = Field(10, ge=2, description="The number of newest versions, and of past champions, to keep.")
    keep_events: int = Field(500, ge=10, description="The number of promotions, blocks and rollbacks to keep.")
    keep_days: int = Field(30, ge=1, description="The retention period of Airflow's runs and logs.")

    @field_validator("webhook")
    @classmethod
    def _validate_webhook_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("http://", "https://")):
            raise ValueError("the URL must start with https:// or http://")
        return url
