import json

from support.pages import ADMINISTRATOR, extract_text

from ltv_tasks.reports.lineage import render_lineage_page


def create_entries(resource_type, name, parent_ids=(), **fields):
    node_id = f"{resource_type}.{name}"
    entry = {"unique_id": node_id, "resource_type": resource_type, "name": name, "description": "", "columns": {}}
    return {node_id: entry | {"depends_on": {"nodes": list(parent_ids)}} | fields}


def test_the_page_shows_each_model_with_its_parents_columns_tests_and_sql():
    model = create_entries(
        "model",
        "steps",
        ["source.impressions"],
        columns={"reward": {"name": "reward", "description": "0 or 1"}},
        raw_code="select 1 < 2",
    )
    manifest = {
        "sources": create_entries("source", "impressions"),
        "nodes": model | create_entries("test", "unique_steps", ["model.steps"]),
        "unit_tests": create_entries("unit_test", "gaps_are_days", ["model.steps"]),
    }
    page = render_lineage_page(ADMINISTRATOR, json.dumps(manifest))
    text = extract_text(page)
    assert "steps (model) Reads impressions. reward 0 or 1 Tests (2)" in text
    assert "<li>gaps_are_days</li><li>unique_steps</li>" in page
    assert "select 1 &lt; 2" in page
    assert page.count("<rect") == 2
    assert '<path d="M190,14.0 C225,14.0 200,52.0 235,52.0"/>' in page
