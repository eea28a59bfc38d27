import pytest

from ncudiag.chips import list_chips, load_chip
from ncudiag.model.dram import efficiency, simulate_channel


@pytest.mark.parametrize("chip", list_chips(), ids=lambda chip: chip.name)
def test_the_closed_form_holds_to_the_channel(chip):
    for chunk, write_share in ((32, 0), (64, 0.5), (128, 0), (256, 0.25), (1536, 1), (1 << 20, 0.5)):
        simulated = simulate_channel(chip, chunk, write_share).efficiency
        assert efficiency(chip, chunk, write_share) == pytest.approx(simulated, rel=0.04)


def test_scattered_sectors_waste_most_of_the_time_and_kilobytes_stream():
    chip = load_chip("rtx5070")
    useful = [simulate_channel(chip, chunk).useful for chunk in (32, 64, 128, 4096)]
    assert useful == sorted(useful)
    assert useful[0] < 0.25
    assert useful[-1] > 0.9


def test_only_mixed_traffic_turns_the_bus_around():
    reads, mixed, writes = (simulate_channel(load_chip("h100"), 4096, share) for share in (0, 0.5, 1))
    assert reads.turnarounds == writes.turnarounds == 0 < mixed.turnarounds
    assert mixed.efficiency < reads.efficiency
