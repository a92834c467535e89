"""The simulated items: their logged features, and their true effects on users."""

from datetime import datetime, time

import numpy as np
import pyarrow as pa
from scipy.special import expit

from ltv_tasks.simulation.random_streams import RandomStream
from ltv_tasks.simulation.world import CONVERSION_RATE_FACTORS, LOYALTY_LEVEL_COUNT, SEGMENTS, World

PRODUCTS_BY_CATEGORY = {
    "kitchen": ("cast iron skillet", "chef's knife", "espresso maker", "stand mixer", "cutting board"),
    "outdoors": ("two-person tent", "hiking backpack", "camping stove", "sleeping bag", "trekking poles"),
    "electronics": ("wireless earbuds", "mechanical keyboard", "power bank", "smart speaker", "action camera"),
    "fashion": ("wool overcoat", "leather boots", "linen shirt", "denim jacket", "silk scarf"),
    "toys": ("building blocks", "wooden train set", "jigsaw puzzle", "plush bear", "remote control car"),
    "garden": ("pruning shears", "raised planter", "watering can", "bird feeder", "hose reel"),
}
CATEGORIES = tuple(PRODUCTS_BY_CATEGORY)
TITLE_PREFIXES = ("Unbelievable deal:", "Flash sale:", "Everyday", "Well-made", "Lifetime-guarantee")  # by quality
TITLE_ADJECTIVES = ("compact", "classic", "lightweight", "large", "modern", "travel", "premium", "essential")
NO_CATEGORY = len(CATEGORIES)  # a user's last category before their first visit
LAST_ARRIVAL_DAY = 28
MAX_REFUND_PROBABILITY = 0.2
TARGETED_BID_EXPONENT = 0.15  # a campaign's bid for a user grows with this power of its relative reach


class ItemInventory:
    """The items of `world`, in order of arrival.

    Attributes:
        ids: Each item's id.
        categories: Each item's index in CATEGORIES.
        appeals: The hidden variable that raises an item's conversion rate.
        qualities: The hidden variable that raises loyalty. Its correlation with appeal is −0.7.
        baseline_bids: Each item's mean bid.
        ecvr_errors: Each item's true conversion rate divided by its predicted one.
        preferences: [segment, category], the affinity of a user segment for a category.
        arrival_days: The index of the first day on which each item is a candidate.
        table: The items table, as it is logged.
        audiences: 1 for a campaign that targets loyal users, −1 for fading users, and 0 for neither.
        mean_order_values: The mean value of an order before refunds, which is the logged `list_price`.
        refund_probabilities: The probability that an order is refunded in full. It falls with quality.
        rewards_per_conversion: The expected net value of an order, or 1 in a world without order values.
    """

    def __init__(self, world: World) -> None:
        self.world = world
        item_count = world.items
        rng = np.random.default_rng([world.seed, 0])
        self.ids = pa.array([f"item-{index:04d}" for index in range(item_count)])
        self.categories = rng.integers(len(CATEGORIES), size=item_count)
        self.appeals = rng.normal(size=item_count)
        self.qualities = -0.7 * self.appeals + np.sqrt(0.51) * rng.normal(size=item_count)
        self.baseline_bids = rng.lognormal(2, 0.25, item_count)
        self.ecvr_errors = rng.lognormal(0, 0.08, item_count)
        self.preferences = rng.normal(size=(len(SEGMENTS), len(CATEGORIES)))
        late_item_count = round(item_count * world.late_items)
        late_arrival_days = np.sort(rng.integers(1, LAST_ARRIVAL_DAY + 1, late_item_count))
        self.arrival_days = np.append(np.zeros(item_count - late_item_count, int), late_arrival_days)
        self.table = self._create_table(rng)
        self.audiences = rng.integers(-1, 2, item_count)
        self.mean_order_values = self.table["list_price"].to_numpy()
        self.refund_probabilities = MAX_REFUND_PROBABILITY * expit(-self.qualities)
        net_order_values = self.mean_order_values * (1 - self.refund_probabilities)
        self.rewards_per_conversion = net_order_values if world.order_values else np.ones(item_count)

    def draw_candidates(
        self, day_index: int, segments: np.ndarray, loyalties: np.ndarray, stream: RandomStream
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draw one auction for each user of `stream`, who has these `segments` and `loyalties`, on day `day_index`.

        Returns:
            The item indices, bids and eCVRs, auction after auction. An auction's candidates have different bidders.
        """
        width = self.world.candidates
        # [loyalty level, item], the relative probability of being a candidate
        reaches = np.exp(self.world.targeting * np.outer(np.linspace(-1, 1, LOYALTY_LEVEL_COUNT), self.audiences))
        items = self._draw_items(reaches[:, self.arrival_days <= day_index], loyalties, stream)
        preferences = self.preferences[segments[:, None], self.categories[items]]
        affinities = np.exp(0.25 * self.appeals[items] + 0.15 * preferences)
        # Winners and loyal users are shown most, and convert about 1.8 times as often as the typical pair.
        mean_ecvrs = self.world.conversion_rate / 1.8 * affinities * CONVERSION_RATE_FACTORS[loyalties, None]
        ecvrs = mean_ecvrs * stream.draw_lognormal(0.15, width)
        mean_bids = self.baseline_bids[items] * reaches[loyalties[:, None], items] ** TARGETED_BID_EXPONENT
        bids = mean_bids * stream.draw_lognormal(0.15, width)
        return items.ravel(), bids.ravel().round(2), np.minimum(ecvrs.ravel(), 0.7)

    def compute_response_probabilities(
        self, items: np.ndarray, ecvrs: np.ndarray, segments: np.ndarray, last_categories: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each impression's true probabilities of a conversion, of a gain in loyalty and of a loss.

        They are those of a page that shows only this item, in the top slot.

        Args:
            items: The index of the shown item.
            ecvrs: The predicted conversion rate.
            segments: The user's segment.
            last_categories: The category that ended the user's previous visit.
        """
        world = self.world
        categories = self.categories[items]
        fatigue_factors = 1 - world.fatigue * (categories == last_categories)
        satisfaction = expit(2 * (self.qualities[items] + 0.3 * self.preferences[segments, categories]) + 0.6)
        conversion = ecvrs * self.ecvr_errors[items] * fatigue_factors
        gain_shares = np.clip(0.5 + world.long_term * (satisfaction - 0.5), 0, 1)
        gain = world.loyalty_change_probability * fatigue_factors * gain_shares
        return conversion, gain, world.loyalty_change_probability - gain

    def _draw_items(self, reaches: np.ndarray, loyalties: np.ndarray, stream: RandomStream) -> np.ndarray:
        """Draw [user, column] item indices for users with these `loyalties`, in proportion to `reaches`."""
        width = self.world.candidates
        items_per_column = reaches.shape[1] // width
        draws = stream.draw_uniform(width)
        items = np.empty(draws.shape, int)
        for loyalty in range(LOYALTY_LEVEL_COUNT):
            users = np.flatnonzero(loyalties == loyalty)
            # The candidate in column j is an item whose index is j modulo `width`, which determines the bidder.
            for column in range(width):
                cumulative_reaches = reaches[loyalty, column::width][:items_per_column].cumsum()
                thresholds = draws[users, column] * cumulative_reaches[-1]
                items[users, column] = np.searchsorted(cumulative_reaches[:-1], thresholds, "right") * width + column
        return items

    def _create_table(self, rng: np.random.Generator) -> pa.Table:
        item_count = len(self.ids)
        category_names = [CATEGORIES[index] for index in self.categories]
        grades = np.digitize(self.qualities + rng.normal(0, 0.5, item_count), [-1.2, -0.4, 0.4, 1.2])
        titles = [
            f"{TITLE_PREFIXES[grade]} {rng.choice(TITLE_ADJECTIVES)} {rng.choice(PRODUCTS_BY_CATEGORY[category])}"
            for grade, category in zip(grades, category_names, strict=True)
        ]
        start_time = np.datetime64(datetime.combine(self.world.start, time()), "us")
        columns = {
            "item_id": self.ids,
            "title": titles,
            "bidder_id": [f"seller-{index % (3 * self.world.candidates):02d}" for index in range(item_count)],
            "valid_from": pa.array(start_time + self.arrival_days.astype("timedelta64[D]"), pa.timestamp("us", "UTC")),
            "category": category_names,
            "rating": np.clip(3.8 + 0.45 * (self.qualities + rng.normal(0, 0.35, item_count)), 1, 5).round(1),
            "discount": np.clip(0.25 + 0.1 * (self.appeals + rng.normal(0, 0.5, item_count)), 0, 0.7).round(2),
            "list_price": (self.baseline_bids * rng.lognormal(2, 0.3, item_count)).round(2),
        }
        if self.world.embedding:
            one_hot_categories = np.eye(len(CATEGORIES))[self.categories]
            signal = np.column_stack([one_hot_categories, 0.2 * (grades - 2), 0.2 * self.appeals])
            vectors = signal + rng.normal(0, 0.1, signal.shape)
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            columns["embedding"] = pa.array(list(vectors), pa.list_(pa.float32()))
        return pa.table(columns)
