"""The check for a user id that stands for many visitors, or for a bot. It needs no baseline."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.user_mentions import mention_user
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.days.advice import ACCEPT_ADVICE
from ltv_tasks.validation.days.baseline import BaselineComparison
from ltv_tasks.validation.days.profile import BatchProfile

logger = logging.getLogger(__name__)

MIN_USERS = 10  # among fewer, one user can have most impressions
# Above this share of a day's impressions a user is named, and above the larger one the day fails.
HEAVY_USER_SHARE = 0.1
DOMINANT_USER_SHARE = 0.3
MAX_SHARE_RISE = 0.2
MAX_NAMED_USERS = 3
REMEDY = (
    "If the id is a placeholder for anonymous visitors, list it in anonymous_ids under [tables.impressions] in "
    "ltv.toml. If it is a bot, exclude it with `where`."
)
# Ids that no real user has. The last three start the MD5, SHA-1 and SHA-256 of the empty string.
PLACEHOLDER_PATTERN = re.compile(
    r"0[0-]{3,}|-1|anon(ymous)?|guest|unknown|undefined|null|none|nil|nan|n/a|\(not set\)"
    r"|(d41d8cd98f00|da39a3ee5e6b|e3b0c44298fc)\w+",
    re.IGNORECASE,
)
# Common placeholders that are also the ends of a sequence of real ids.
SUSPECT_ID_PATTERN = re.compile(r"0|9{4,}")


def _compute_heavy_user_limit(profile: BatchProfile, share: float = HEAVY_USER_SHARE) -> float:
    """Return the impressions above which a user is far more active than the others of `profile`, and has `share`."""
    return max(share * profile.volume, 20 + 10 * profile.active_user_impressions)


def log_heavy_users(profiles: Iterable[BatchProfile]) -> None:
    """Name the ids that are the most active by far on any of the days whose `profiles` are given."""
    day_counts = Counter(
        profile.top_user_id
        for profile in profiles
        if profile.user_count >= MIN_USERS and profile.max_user_impressions > _compute_heavy_user_limit(profile)
    )
    for user_id, day_count in day_counts.most_common(MAX_NAMED_USERS):
        logger.warning(
            "The %s has over a tenth of the impressions on %d days. %s", mention_user(user_id), day_count, REMEDY
        )


def check_top_user(comparison: BaselineComparison) -> Iterator[Check]:
    """Yield the check of the most active user id on the day of `comparison`, if the day has enough users.

    A steady heavy user passes, since training leaves such a user out. So does an id that dominated an accepted day,
    with up to three times its impressions of that day.
    """
    profile = comparison.day.profile
    if profile.user_count < MIN_USERS:
        return
    user_id = profile.top_user_id
    if PLACEHOLDER_PATTERN.fullmatch(user_id):
        high = 5 + 3.0 * profile.active_user_impressions
    elif SUSPECT_ID_PATTERN.fullmatch(user_id):
        high = _compute_heavy_user_limit(profile)
    else:
        high = _compute_heavy_user_limit(profile, DOMINANT_USER_SHARE)
    if baseline_maximum := max((day.profile.max_user_impressions for day in comparison.baseline), default=0):
        high = min(high, MAX_SHARE_RISE * profile.volume + 3 * baseline_maximum + 50)
    high = max(high, 3 * comparison.day.accepted_user_impressions)
    is_dominant = profile.max_user_impressions > high
    yield comparison.create_check(
        f"order by user_id is distinct from {sql.quote_literal(user_id)}",
        name="one_user_dominates",
        description=f"impressions of the {mention_user(user_id) if is_dominant else 'most active user id'}",
        observed=profile.max_user_impressions,
        high=int(high),
        advice=f"{REMEDY} {ACCEPT_ADVICE}",
    )
