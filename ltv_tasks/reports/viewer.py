"""The user for whom a page is rendered: their permissions, and the URLs of the pages."""

from dataclasses import dataclass
from urllib.parse import quote, urlencode


@dataclass(frozen=True)
class Viewer:
    """A user of the pages. By default they have no permission.

    Attributes:
        root_path: The path under which Airflow is served, such as "/airflow", or "".
        readable_dag_ids: The DAGs whose runs they may read.
        triggerable_dag_ids: The DAGs that they may trigger.
        csrf_token: The value that their forms must send.
    """

    root_path: str = ""
    readable_dag_ids: frozenset[str] = frozenset()
    triggerable_dag_ids: frozenset[str] = frozenset()
    csrf_token: str = ""

    @property
    def can_read_samples(self) -> bool:
        """Whether they may read the data of single users: sample rows and logged auctions."""
        return "ltv_decide" in self.triggerable_dag_ids

    def build_url(self, *segments: object, **query: object) -> str:
        """Return the URL of the page at the path `segments` under /ltv, with the parameters `query`."""
        url = self.build_airflow_url("ltv", *(segments or [""]))
        return f"{url}?{urlencode(query)}" if query else url

    def build_airflow_url(self, *segments: object) -> str:
        """Return the URL of the path `segments` in Airflow."""
        return "/".join([self.root_path, *(quote(str(segment), safe="") for segment in segments)])
