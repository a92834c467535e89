import re

import pytest

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.settings import PIPELINE_KEYS, RankerSettings
from ltv_tasks.settings import Settings
from ltv_tasks.settings.template import SECTION_ORDER, render_settings_template


def read_ranker_settings(directory, text):
    (directory / "ltv.toml").write_text(text, encoding="utf-8")
    return RankerSettings.read_file(directory / "ltv.toml")


def test_the_skipped_keys_are_exactly_those_that_the_pipeline_adds():
    assert Settings.model_fields.keys() - RankerSettings.model_fields.keys() == PIPELINE_KEYS


def test_the_sections_of_the_pipeline_are_skipped(tmp_path):
    settings = read_ranker_settings(tmp_path, 'horizon_days = 4\n[value]\nupdates = 9\n[ranking]\nmode = "off"')
    assert settings.ranking.mode == "off"


def test_a_misspelt_section_is_an_error(tmp_path):
    with pytest.raises(InvalidInputError, match="rankng: there is no such setting"):
        read_ranker_settings(tmp_path, '[rankng]\nmode = "off"')


def test_the_template_has_every_section_in_order_and_gives_the_defaults(tmp_path):
    template = render_settings_template()
    assert tuple(re.findall(r"^\[(\w+)\]$", template, flags=re.MULTILINE)) == SECTION_ORDER
    assert read_ranker_settings(tmp_path, template) == RankerSettings()
