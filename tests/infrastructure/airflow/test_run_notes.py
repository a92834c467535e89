from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ltv_tasks.infrastructure.airflow.run_notes import MAX_NOTE_LENGTH, add_outcome, extract_outcome


def test_an_outcome_replaces_the_previous_one_and_keeps_manual_text():
    note = add_outcome(add_outcome("Asked for by finance.", "Loaded."), "Blocked:\n  run `ltv status`")
    assert note.startswith("Asked for by finance.")
    assert extract_outcome(note) == "Blocked:\n  run `ltv status`"


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.integers(0, MAX_NOTE_LENGTH),
    st.lists(st.sampled_from(["`", "\n", "\r", " ", "<b>", "![x](y)" * 30])).map("".join),
)
def test_no_outcome_overflows_the_note_or_becomes_markup(manual_text_length, outcome):
    note = add_outcome("x" * manual_text_length, outcome)
    assert len(note) <= MAX_NOTE_LENGTH
    assert note.startswith("x" * manual_text_length)
    html = MarkdownIt().render(note)
    assert "<img" not in html
    assert "<b>" not in html
