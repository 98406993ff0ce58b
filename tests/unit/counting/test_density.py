import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytoset.counting.density import find_density_peaks, render_density_map
from phytoset.evaluation.counts import compute_count_errors


@given(st.lists(st.tuples(st.floats(0, 9), st.floats(0, 6))), st.floats(0.5, 5))
def test_density_map_sums_to_count_at_border(points, sigma):
    density = render_density_map(np.reshape(points, (-1, 2)), (6, 9), sigma)
    assert density.sum().item() == pytest.approx(len(points), abs=1e-3)


def test_density_peaks_recover_points():
    points = np.array([[2.3, 3.1], [9.0, 4.6], [14.8, 8.2]])
    peaks = find_density_peaks(render_density_map(points, (12, 18), 0.8), spacing=1.5)
    assert np.abs(peaks[np.argsort(peaks[:, 0])] - points).max() < 0.35


def test_count_errors_match_manual_calculation():
    errors = compute_count_errors([2, 4, 9], [3, 4, 6])
    assert errors == pytest.approx({"mae": 4 / 3, "rmse": (10 / 3) ** 0.5, "r2": 1 - 10 / 26})
    assert np.isnan(compute_count_errors([5, 5], [4, 6])["r2"])
