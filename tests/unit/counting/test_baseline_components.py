"""The parts of the published counters that need no pretrained weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.counting_inputs import MAIZE_LINEAGE, create_disc_input

from phytoset import images
from phytoset.counting.baselines import functional, transport
from phytoset.counting.baselines.dave import Dave, cluster_spectrally
from phytoset.counting.baselines.detection import match_queries
from phytoset.counting.baselines.geometry import get_box_centres
from phytoset.counting.baselines.grounding_dino import create_prompt_text
from phytoset.counting.baselines.loading import load_sample
from phytoset.counting.baselines.registry import get_counter_class
from phytoset.counting.baselines.samples import collate_samples
from phytoset.counting.baselines.targets import render_adaptive_density, render_density


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def counting_input(tmp_path):
    return create_disc_input(tmp_path / "discs.png")


@pytest.fixture
def sample(counting_input):
    return load_sample(counting_input, 640, None)


def test_transforms_move_annotations_with_pixels(sample):
    moved = sample.flip_horizontally().resize(200, 260).transpose().crop(-10, -20, 280, 230)
    columns, rows = torch.cat([moved.points, get_box_centres(moved.boxes)]).long().T
    assert len(moved.points) == 8
    assert moved.image.amax(dim=0)[rows, columns].min() > 0.9
    assert moved.counted_region.tolist() == [10, 20, 270, 220]


def test_uint8_sample_resizes_to_the_float_result(counting_input, sample):
    resized = load_sample(counting_input, 640, None, as_uint8=True).resize(128, 96)
    torch.testing.assert_close(resized.image, sample.resize(128, 96).image, atol=2 / 255, rtol=0)


def test_image_is_decoded_once_and_corrupt_cache_is_rewritten(
    counting_input, tmp_path, monkeypatch
):
    calls, decode = [], images.decode_image
    monkeypatch.setattr(images, "decode_image", lambda *args: calls.append(args) or decode(*args))
    first, second = (load_sample(counting_input, 150, tmp_path) for _ in range(2))
    assert len(calls) == 1
    next(tmp_path.rglob("*.npy")).write_bytes(b"")
    assert torch.equal(first.image, second.image)
    assert torch.equal(first.image, load_sample(counting_input, 150, tmp_path).image)


def test_targets_sum_to_the_counts_with_padding_and_a_corner_point(sample):
    points, counts = torch.cat([torch.zeros(1, 2), sample.points]), [0, 1, 8]
    samples = [replace(sample, points=points[:count]) for count in counts]
    densities = render_adaptive_density(collate_samples(samples))
    assert densities.sum(dim=(1, 2)).tolist() == pytest.approx(counts, abs=1e-3)
    for density, single_sample in zip(densities, samples, strict=True):
        expected = render_adaptive_density(collate_samples([single_sample]))[0]
        torch.testing.assert_close(density, expected)


def test_target_has_a_separate_sigma_for_each_axis(sample):
    batch = collate_samples([replace(sample, points=torch.tensor([[100.5, 80.5]]))])
    (density,) = render_density(batch, torch.tensor([[6.0, 2.0]]))
    ratios = torch.stack([density[80, 106], density[82, 100]]) / density[80, 100]
    assert ratios.tolist() == pytest.approx([np.exp(-0.5)] * 2)


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_correlate_pairs_each_image_with_its_own_kernels(groups):
    maps, kernels = torch.rand(2, 4, 5, 6), torch.rand(2, 3, 4, 3, 3)
    expected = (maps[:, None, :, 1:4, 2:5] * kernels).reshape(2, 3, groups, -1).sum(dim=3)
    torch.testing.assert_close(functional.correlate(maps, kernels, groups)[..., 2, 3], expected)


@pytest.mark.parametrize(("groups", "size"), [(1, (4, 3)), (1, (2, 7)), (2, (3, 3)), (2, (1, 1))])
def test_matmul_correlation_equals_convolution(groups, size):
    maps, kernels = torch.rand(2, 4, 5, 6), torch.rand(2, 3, 4, *size)
    expected = functional.correlate(maps, kernels, groups)
    torch.testing.assert_close(functional.correlate_by_matmul(maps, kernels, groups), expected)


def test_aggregate_kernels_is_the_adjoint_of_correlate():
    maps, kernels = torch.rand(2, 4, 5, 6, requires_grad=True), torch.rand(2, 3, 4, 3, 3)
    weights = torch.rand(2, 3, 2, 5, 6)
    (expected,) = torch.autograd.grad(functional.correlate(maps, kernels, 2), maps, weights)
    torch.testing.assert_close(functional.aggregate_kernels(weights, kernels), expected)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(10, 12), (7, 23)])
def test_matmul_resize_equals_bilinear_interpolation(size, align_corners):
    maps = torch.rand(2, 3, 5, 6)
    expected = F.interpolate(maps, size, mode="bilinear", align_corners=align_corners)
    torch.testing.assert_close(functional.resize_by_matmul(maps, size, align_corners), expected)


def compute_transport_loss(mass, cost):
    return transport.compute_transport_loss(mass, cost, transport.solve_alternating(mass, cost))


@pytest.mark.parametrize("count", [8, 40])
def test_transport_loss_has_its_minimum_near_the_true_count(count):
    distances = torch.cdist(160 * torch.rand(count, 2), 8 * torch.ones(20, 20).nonzero() + 4.0)
    true_mass = transport.POINT_MASS * (-((distances / 4) ** 2) / 2).softmax(dim=1).sum(dim=0)
    for value, expected_sign in ((0.85, -1), (1.2, 1)):
        factor = torch.tensor(value, requires_grad=True)
        compute_transport_loss(factor * true_mass, distances / 192).backward()
        assert factor.grad.sign() == expected_sign


@pytest.mark.parametrize(("masses", "signs"), [([20.0, 20.0], [-1, 1]), ([400.0, 20.0], [1, 1])])
def test_transport_gradient_moves_mass_to_the_points(masses, signs):
    mass = torch.tensor(masses, requires_grad=True)
    compute_transport_loss(mass, torch.tensor([[0.0, 1.0]])).backward()
    assert mass.grad.sign().tolist() == signs


@pytest.mark.parametrize("occupied_count", [0, 10])
def test_empty_pixels_do_not_change_the_transport_loss(occupied_count):
    def compute_loss(mass, cost):
        return transport.compute_transport_loss(
            mass, cost, transport.solve_symmetric(mass, cost, 9)
        )

    mass, cost = (20 * torch.rand(30) * (torch.arange(30) < occupied_count)), torch.rand(3, 30)
    loss = compute_loss(mass.requires_grad_(), cost)
    loss.backward()
    expected = compute_loss(mass[:10], cost[:, :10]).item() if occupied_count else 0
    assert loss.item() == pytest.approx(expected, rel=1e-4)
    assert mass.grad.isfinite().all()


def test_match_queries_ignores_padded_objects():
    costs = torch.tensor([[[5.0, 1], [2, 9], [3, 3]], [[4, 0], [4, 0], [1, 0]], [[0, 0]] * 3])
    matches = torch.stack(match_queries(costs, [2, 1, 0]), dim=1)
    assert matches.tolist() == [[0, 0, 1], [0, 1, 0], [1, 2, 0]]


@pytest.mark.parametrize("labels", [[0] * 6, [0, 0, 0, 1, 1, 0], [0, 1, 2, 0, 1, 2]])
def test_spectral_clustering_recovers_the_classes(labels):
    is_same_class = torch.tensor(labels)[:, None] == torch.tensor(labels)
    clusters = cluster_spectrally(is_same_class * 0.98 + 0.02)
    assert torch.equal(clusters[:, None] == clusters, is_same_class)


def test_prompt_text_has_three_forms():
    assert create_prompt_text(MAIZE_LINEAGE, "none") == ("", "")
    assert create_prompt_text(MAIZE_LINEAGE, "species") == ("", "Zea mays")
    assert create_prompt_text(MAIZE_LINEAGE[:3], "ranks") == ("Plantae Tracheophyta", "Liliopsida")


def test_loca_and_dave_use_the_batch_size_of_both_published_gpus():
    assert get_counter_class("loca").paper_plan.batch_size == Dave.paper_plan.batch_size == 8
