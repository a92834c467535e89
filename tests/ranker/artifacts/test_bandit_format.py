from support.released import extract_format_1

from ltv_ranker.artifacts.bandit_format import SamplingParameters


def test_sampling_parameters_are_read_and_written_as_released(tmp_path):
    directory = extract_format_1(tmp_path) / "workspace" / "artifacts" / "bandit" / "v000002"
    sampling = SamplingParameters.load(directory)
    assert sampling.success_event == "click"
    assert (sampling.scoring.temperature, sampling.scoring.optimism) == (0.15, 1.1)
    sampling.save(tmp_path)
    assert (tmp_path / "sampling.json").read_bytes() == (directory / "sampling.json").read_bytes()
