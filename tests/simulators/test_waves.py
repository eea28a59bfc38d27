import pytest

from ncudiag.chips import load_chip
from ncudiag.model.waves import Waves, better_cluster_size, nearest_grids, tiles, waves

H100 = load_chip("h100")


def test_132_against_144_tiles():
    fits, spills = (tiles((1536, n), (128, 128)).count for n in (1408, 1536))
    assert waves(H100, fits, 1) == Waves(1, 132, 132, 1, 1)
    assert waves(H100, spills, 1) == Waves(2, 132, 132, 12 / 132, 144 / 264)
    assert nearest_grids(waves(H100, spills, 1)) == (132, 264)


def test_one_row_too_many_leaves_half_the_tiles_nearly_empty():
    tiling = tiles((129, 4096), (128, 128))
    assert (tiling.count, tiling.efficiency) == (64, pytest.approx(129 / 256))


def test_clusters_cost_no_wave_exactly_where_120_sms_suffice():
    for blocks in range(4, 1500, 4):
        n = waves(H100, blocks, 1).count
        assert (waves(H100, blocks, 1, cluster_size=4).count == n) == (132 * (n - 1) < blocks <= 120 * n)


def test_the_exports_count_of_clusters_outranks_the_file():
    assert waves(H100, 128, 1, cluster_size=4, max_clusters=32).count == 1


@pytest.mark.parametrize(("blocks", "size", "better"), [(128, 8, 2), (128, 4, 2), (120, 4, None), (128, 2, None)])
def test_better_cluster_size(blocks, size, better):
    assert better_cluster_size(H100, blocks, 1, size) == better
