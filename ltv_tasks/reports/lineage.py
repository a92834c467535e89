"""The lineage graph of the dbt project, drawn from its manifest, because dbt's own site loads from other hosts."""

import json
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from statistics import fmean
from typing import Any

from ltv_tasks.reports.page import render_template
from ltv_tasks.reports.viewer import Viewer

BOX_WIDTH_PIXELS = 190
BOX_HEIGHT_PIXELS = 28
COLUMN_SPACING_PIXELS = 235
ROW_SPACING_PIXELS = 76


@dataclass
class LineageNode:
    """A dbt source or model.

    Attributes:
        entry: Its entry in the manifest.
        parents: The nodes that it reads.
        x: The left edge of its box, in pixels.
        y: The top edge of its box, in pixels.
        test_names: Its data tests and unit tests.
    """

    entry: dict[str, Any]
    parents: list[LineageNode]
    x: int
    y: int = 0
    test_names: list[str] = field(default_factory=list)


def render_lineage_page(viewer: Viewer, manifest_json: str) -> str:
    """Return the HTML page of the sources and models in `manifest_json`, the text of dbt's manifest.json."""
    manifest = json.loads(manifest_json)
    nodes = _build_nodes(manifest)
    _assign_rows(list(nodes.values()))
    for entry in (*manifest["nodes"].values(), *manifest.get("unit_tests", {}).values()):
        if entry["resource_type"] in ("test", "unit_test"):
            for node_id in nodes.keys() & _get_parent_ids(entry):
                nodes[node_id].test_names.append(entry["name"])
    return render_template(
        "lineage.html",
        viewer=viewer,
        nodes=list(nodes.values()),
        box_width=BOX_WIDTH_PIXELS,
        box_height=BOX_HEIGHT_PIXELS,
    )


def _build_nodes(manifest: dict[str, Any]) -> dict[str, LineageNode]:
    """Return the sources and models by id, in topological order, each one column to the right of all its parents."""
    models = {node_id: entry for node_id, entry in manifest["nodes"].items() if entry["resource_type"] == "model"}
    entries = manifest["sources"] | models
    parent_ids = {
        node_id: [parent_id for parent_id in _get_parent_ids(entry) if parent_id in entries]
        for node_id, entry in entries.items()
    }
    nodes: dict[str, LineageNode] = {}
    for node_id in TopologicalSorter(parent_ids).static_order():
        parents = [nodes[parent_id] for parent_id in parent_ids[node_id]]
        x = max((parent.x + COLUMN_SPACING_PIXELS for parent in parents), default=0)
        nodes[node_id] = LineageNode(entries[node_id], parents, x)
    return nodes


def _assign_rows(nodes: list[LineageNode]) -> None:
    """Set `y` of each of `nodes`. A column is ordered by the mean `y` of the parents, so that few edges cross."""
    for x in sorted({node.x for node in nodes}):
        column = [node for node in nodes if node.x == x]
        column.sort(key=lambda node: (fmean([parent.y for parent in node.parents] or [0]), node.entry["name"]))
        # Every second column is offset by half a row, so that long edges pass between its boxes.
        is_odd_column = x // COLUMN_SPACING_PIXELS % 2 == 1
        offset = ROW_SPACING_PIXELS // 2 if is_odd_column else 0
        for row_index, node in enumerate(column):
            node.y = row_index * ROW_SPACING_PIXELS + offset


def _get_parent_ids(entry: dict[str, Any]) -> list[str]:
    return list(entry.get("depends_on", {}).get("nodes", []))
