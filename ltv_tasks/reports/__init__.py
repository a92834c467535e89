"""The status of a workspace, and self-contained HTML pages and reports."""
