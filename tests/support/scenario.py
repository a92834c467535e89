"""A workspace whose landed files tests can change, and the steps that a build must produce from them."""

from datetime import timedelta

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.transform.snapshot import Snapshot
from support.logs import land_file, write_settings
from support.reference import (
    FIRST_DAY,
    assert_built_steps,
    compute_reference_steps,
    generate_edge_case_log,
    get_local_days,
)

DAYS = [FIRST_DAY + timedelta(offset) for offset in range(22)]
ZONE = "Europe/Berlin"
ATTRIBUTION_DAYS = 2


class BuildScenario:
    """A workspace, and the data frames that are landed in it."""

    def __init__(self, home):
        self.home = home
        self.impressions, self.conversions = generate_edge_case_log(len(DAYS))
        for table in ("impressions", "conversions"):
            for day in DAYS:
                self.land_day(table, day)
        self.write_settings()

    def write_settings(self, horizon_days=3, zone=ZONE, extra_toml=""):
        self.horizon_days = horizon_days
        self.zone = zone
        toml = f'horizon_days = {horizon_days}\nattribution_days = {ATTRIBUTION_DAYS}\ntimezone = "{zone}"\n'
        write_settings(self.home, toml + extra_toml)
        self.workspace = Workspace.open(self.home)

    def land_day(self, table, day):
        frame = getattr(self, table)
        return land_file(self.home, f"{table}/{day}.parquet", frame[get_local_days(frame, ZONE) == day])

    def assert_expected_steps(self, impression_days=DAYS, conversion_days=DAYS):
        expected = compute_reference_steps(
            self.impressions,
            self.conversions,
            set(impression_days),
            set(conversion_days),
            horizon_days=self.horizon_days,
            attribution_days=ATTRIBUTION_DAYS,
            zone=self.zone,
        )
        assert_built_steps(self.workspace, expected)
        return expected

    def list_built_files(self):
        """Return the day and the inode of each file of steps. A rebuilt file has a new inode."""
        with Snapshot.pin_current(self.workspace) as snapshot:
            return {(file.name[:10], file.stat().st_ino) for file in snapshot.list_step_files()}
