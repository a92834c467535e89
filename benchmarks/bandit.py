"""Compare the bandit's methods on simulated shops, and print their lift in clicks over plain Thompson sampling.

python benchmarks/bandit.py [--seeds N] [--hours N]
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np

from ltv_tasks.bandit.policy import Bandit
from ltv_tasks.settings.bandit import BanditSettings
from ltv_tasks.simulation.catalog import SimulatedShop


@dataclass(frozen=True)
class BanditVariant:
    """A bandit's `settings`, and whether it is given the items' features."""

    settings: BanditSettings
    has_features: bool


SHOPS = {
    "2,000 items": SimulatedShop(),
    "300 items": SimulatedShop(size=300),
    "useless features": SimulatedShop(explained_variance=0),
    "turning tastes": SimulatedShop(turnover_hours=300),
}
FULL_DRAW_SETTINGS = BanditSettings(temperature=1, optimism=0)
BASELINE = BanditVariant(BanditSettings(method="thompson"), has_features=False)
VARIANTS = {
    "`sharing`": BanditVariant(BanditSettings(method="sharing"), has_features=True),
    "`learned`, no features, full draws": BanditVariant(FULL_DRAW_SETTINGS, has_features=False),
    "`learned`, full draws": BanditVariant(FULL_DRAW_SETTINGS, has_features=True),
    "`learned`, no features": BanditVariant(BanditSettings(), has_features=False),
    "`learned`": BanditVariant(BanditSettings(), has_features=True),
}


def simulate_clicks(shop: SimulatedShop, variant: BanditVariant, hours: int, seed_count: int) -> np.ndarray:
    """Return the expected clicks of `variant` in `hours` hours of `shop`, for each of `seed_count` seeds."""
    totals = []
    for seed in range(seed_count):
        seeded_shop = replace(shop, seed=seed)
        items, _ = seeded_shop.create_items()
        if not variant.has_features:
            items = items.select(["item_id"])
        bandit = Bandit(items, seed=seed, settings=variant.settings)
        totals.append(seeded_shop.run_bandit(bandit, hours).sum())
    return np.array(totals)


def main() -> None:
    """Print a Markdown table of each variant's mean lift and its standard error."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=10, help="the number of shops of each kind, at least 2")
    parser.add_argument("--hours", type=int, default=336, help="the number of hourly refreshes in each shop")
    args = parser.parse_args()
    baseline_clicks = {name: simulate_clicks(shop, BASELINE, args.hours, args.seeds) for name, shop in SHOPS.items()}
    print(f"| Method | {' | '.join(SHOPS)} |\n|---|{'---:|' * len(SHOPS)}")
    for variant_name, variant in VARIANTS.items():
        cells = []
        for shop_name, shop in SHOPS.items():
            lifts = simulate_clicks(shop, variant, args.hours, args.seeds) / baseline_clicks[shop_name] - 1
            standard_error = lifts.std(ddof=1) / len(lifts) ** 0.5
            cells.append(f"{lifts.mean():+.1%} ± {100 * standard_error:.1f}")
        print(f"| {variant_name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
