"""Settings of MLflow tracking."""

from pydantic import Field, SecretStr

from ltv_ranker.settings.section import SettingsSection


class MlflowSettings(SettingsSection):
    """Logging of versions to MLflow, with the extra of that name."""

    uri: SecretStr | None = Field(None, description="The tracking URI.", examples=["http://127.0.0.1:5000"])
    experiment: str = Field("ltv", min_length=1, description="The experiment that holds one run per version.")
