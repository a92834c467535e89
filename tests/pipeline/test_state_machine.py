"""Any sequence of operations, kills and restores ends in the state of a clean run.

Each operation first runs in a process that may be killed, and then runs again, as Airflow retries a task. The clean run
starts from the final files, without the rows of the erased users, and makes only the decisions that were not undone.
"""

import shutil
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from support import actions
from support.kills import run_until_killed
from support.logs import create_small_day, get_date, land_file, read_loaded_rows, write_settings
from support.reference import read_built_steps

from ltv_ranker.artifacts.value_format import USER_STATES_FILE
from ltv_ranker.files import remove_path
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.build import build_marts
from ltv_tasks.pipeline.ingest import reconcile_partitions

BACKUP_NAMES = {"ltv.toml", "landing", "records", "artifacts"}  # as in docs/operations.md
SETTINGS = "horizon_days = 1"
USER_IDS = [f"user-{letter}" for letter in "abcdef"]
ERASABLE_USER_IDS = USER_IDS[:3]
# The day at offset 1 is missing, and the one at 3 is blocked by its rejected rows. The others are landed later.
INITIAL_FILES = {0: "valid", 2: "valid", 3: "invalid"}
DAY_OFFSETS = st.integers(0, 5)
# The number of renames before the kill, and whether the workspace is restored from a backup before the retry.
FAULTS = st.tuples(st.sampled_from([0, 1, 2, 3, 5, 8, 13, 1000]), st.booleans())


def create_day(offset, variant):
    """Return impressions of every user. An invalid day also has 40 rows without an item."""
    user_ids = USER_IDS + [USER_IDS[-1]] * (40 if variant == "invalid" else 0)
    item_ids = [variant] * len(USER_IDS) + [None] * (len(user_ids) - len(USER_IDS))
    return create_small_day(offset, len(user_ids), user_id=user_ids, item_id=item_ids, converted=variant == "corrected")


class WorkspaceMachine(RuleBasedStateMachine):
    """Operates a workspace in `directory`, and keeps a model of what it must contain."""

    def __init__(self, directory, uses_dbt):
        super().__init__()
        self.home = Path(mkdtemp(dir=directory))
        self.uses_dbt = uses_dbt
        self.kill_count = 0
        self.variants = {}
        self.loaded_offsets = set()
        self.decisions = {}
        self.erased_ids = set()
        self.champion_names = []
        self.is_held = False
        self.request_count = 0

    @initialize()
    def create_workspace(self):
        write_settings(self.home, SETTINGS)
        for offset, variant in INITIAL_FILES.items():
            self.land_day(offset, variant)
        self.load_days(0, 3, fault=None)
        self.decide_day(1, "lost", fault=None)
        for _ in range(3):
            self.promote_version(fault=None)

    @rule(offset=DAY_OFFSETS, variant=st.sampled_from(["valid", "corrected", "invalid"]))
    def land_day(self, offset, variant):
        if offset not in self.decisions:
            land_file(self.home, f"impressions/{offset}.parquet", create_day(offset, variant))
            self.variants[offset] = variant

    @rule(first_offset=DAY_OFFSETS, last_offset=DAY_OFFSETS, fault=FAULTS)
    def load_days(self, first_offset, last_offset, fault):
        # The range begins at the latest on the day after the loaded ones, so that no landed day is skipped.
        first_offset = min(first_offset, last_offset, max(self.loaded_offsets, default=0) + 1)
        self.run_action(fault, actions.load_range, get_date(first_offset), get_date(last_offset))
        self.loaded_offsets |= self.variants.keys() & set(range(first_offset, last_offset + 1))

    @precondition(lambda self: self.list_possible_decisions())
    @rule(data=st.data(), fault=FAULTS)
    def decide_on_any_day(self, data, fault):
        self.decide_day(*data.draw(st.sampled_from(self.list_possible_decisions())), fault)

    @precondition(lambda self: self.decisions)
    @rule(data=st.data(), fault=FAULTS)
    def undo_decision(self, data, fault):
        self.decide_day(data.draw(st.sampled_from(sorted(self.decisions))), "undo", fault)

    @rule(user_id=st.sampled_from(ERASABLE_USER_IDS), fault=FAULTS)
    def erase_user(self, user_id, fault):
        self.run_action(fault, actions.erase_user, user_id, self.uses_dbt)
        self.erased_ids.add(user_id)

    @rule(fault=FAULTS)
    def promote_version(self, fault):
        name = self.create_request_id()
        self.run_action(fault, actions.promote_placeholder, name, self.list_remaining_users())
        if not self.is_held:
            self.champion_names.append(name)

    @precondition(lambda self: len(self.champion_names) > 1)
    @rule(fault=FAULTS)
    def roll_back_champion(self, fault):
        self.run_action(fault, actions.roll_back_champion, self.create_request_id())
        self.champion_names.pop()
        self.is_held = True

    @precondition(lambda self: self.is_held)
    @rule(fault=FAULTS)
    def release_hold(self, fault):
        self.run_action(fault, actions.release_hold, self.create_request_id())
        self.is_held = False

    @rule()
    def restore_backup(self):
        for path in self.home.iterdir():
            if path.name not in BACKUP_NAMES:
                remove_path(path)

    def teardown(self):
        if self.variants:
            self.assert_registry_matches_model()
            assert self.read_days(self.home) == self.read_days(self.run_cleanly())
        shutil.rmtree(self.home)

    def decide_day(self, offset, decision, fault):
        self.run_action(fault, actions.decide_day, get_date(offset), decision)
        if decision == "undo":
            del self.decisions[offset]
        else:
            self.decisions[offset] = decision

    def run_action(self, fault, action, *arguments):
        if fault:
            skip_count, is_restored = fault
            self.kill_count += run_until_killed(action, self.home, *arguments, skip_count=skip_count)
            if is_restored:
                self.restore_backup()
        action(self.home, *arguments)

    def create_request_id(self):
        self.request_count += 1
        return f"request {self.request_count}"

    def list_remaining_users(self):
        return [user_id for user_id in USER_IDS if user_id not in self.erased_ids]

    def list_possible_decisions(self):
        choices = {"invalid": ["accept", "lost"], None: ["lost", "quiet"]}
        offsets = [offset for offset in range(max(self.loaded_offsets) + 1) if offset not in self.decisions]
        return [(offset, decision) for offset in offsets for decision in choices.get(self.variants.get(offset), [])]

    def assert_registry_matches_model(self):
        registry = actions.open_registry(self.home)
        state = registry.read_state()
        assert [registry.open_version(name).manifest.inputs for name in state.champion_stack] == self.champion_names
        assert state.is_held == self.is_held
        for path in registry.directory.rglob(USER_STATES_FILE):  # drafts too
            assert pd.read_parquet(path).user_id.tolist() == self.list_remaining_users()

    def run_cleanly(self):
        home = self.home / "clean"
        for offset, variant in self.variants.items():
            rows = create_day(offset, variant)
            land_file(home, f"impressions/{offset}.parquet", rows[~rows.user_id.isin(self.erased_ids)])
        write_settings(home, SETTINGS)
        actions.load_range(home, get_date(0), get_date(max(self.loaded_offsets)))
        for offset, decision in self.decisions.items():
            actions.decide_day(home, get_date(offset), decision)
        return home

    def read_days(self, home):
        workspace = Workspace.open(home)
        index = reconcile_partitions(workspace)
        partitions = index.days["impressions"]
        days = {day: (value.state, value.row_count, value.rejected_row_count) for day, value in partitions.items()}
        rows = read_loaded_rows(home, index).to_dict("records")
        if not self.uses_dbt:
            return days, rows
        build_marts(workspace)
        return days, rows, *(read_steps(workspace, mart) for mart in ("tuples", "open_steps"))


def read_steps(workspace, mart):
    return read_built_steps(workspace, mart) if any((workspace.data_directory / "current" / mart).iterdir()) else {}


def test_a_sequence_with_a_kill_and_a_restore_in_every_operation_ends_in_the_state_of_a_clean_run(tmp_path):
    machine = WorkspaceMachine(tmp_path, uses_dbt=False)
    machine.create_workspace()
    machine.land_day(4, "corrected")
    machine.load_days(4, 4, (3, True))
    machine.decide_day(3, "accept", (0, True))
    machine.decide_day(1, "undo", (0, True))
    machine.promote_version((1, True))
    machine.erase_user(USER_IDS[0], (13, True))
    machine.roll_back_champion((1, True))
    machine.release_hold((1, True))
    assert machine.kill_count == 7
    machine.teardown()


@pytest.mark.parametrize(
    ("uses_dbt", "example_count", "step_count"),
    [
        pytest.param(False, 3, 10, id="quick"),
        pytest.param(False, 12, 20, id="long", marks=pytest.mark.slow),
        pytest.param(True, 2, 12, id="with_dbt", marks=pytest.mark.slow),
    ],
)
def test_any_sequence_of_operations_ends_in_the_state_of_a_clean_run(tmp_path, uses_dbt, example_count, step_count):
    options = settings(
        max_examples=example_count,
        stateful_step_count=step_count,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # shrinking would take hours
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(14)(lambda: WorkspaceMachine(tmp_path, uses_dbt)), settings=options)
