"""Commands for the bandit."""

from typing import Annotated, Any

import typer

from ltv_tasks.cli.app import Home, app
from ltv_tasks.infrastructure.workspace import Workspace


@app.command("explain")
def show_item_posterior(item_id: Annotated[str, typer.Argument(help="The item's id.")], home: Home = None) -> None:
    """Show an item's posterior, and the neighbours that contribute to its prior."""
    from ltv_tasks.pipeline.refresh import explain_item

    item = explain_item(Workspace.open(home), item_id)
    print(f"{_format_item(item)}, {'hot' if item['hot'] else 'cold'}")
    print(f"Prior mean {item['prior_mean']:.2%}, posterior mean {item['mean']:.2%}")
    if not item["neighbours"]:
        print("No other item contributes to its prior.")
        return
    print("Neighbours, by their weight in the prior:")
    for neighbour in item["neighbours"]:
        print(f"{neighbour['share']:8.2%}  {_format_item(neighbour)}")


def _format_item(item: dict[str, Any]) -> str:
    title = f" {item['title']!r}" if item["title"] else ""  # repr escapes terminal control characters
    return f"{item['item_id']!r}{title}: {item['successes']:,.0f} successes in {item['impressions']:,.0f} impressions"
