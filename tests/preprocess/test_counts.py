from dataclasses import replace

import numpy as np
import pytest
import tifffile

import marpipe as mp


@pytest.fixture(scope="module")
def truth(scanner, exact_scan):
    return exact_scan(scanner(views=16))


@pytest.fixture
def load(tmp_path, truth):
    def saved(stack, geometry=truth.geometry, **settings):
        arrays = {key: value for key, value in settings.items() if isinstance(value, np.ndarray)}
        for name, array in (arrays | {"scan": stack}).items():
            np.save(tmp_path / f"{name}.npy", array)
        return mp.load_scan(
            tmp_path / "scan.npy", geometry, **settings | {key: tmp_path / f"{key}.npy" for key in arrays}
        )

    return saved


def test_flat_and_dark_fields_and_dead_pixels(load, truth):
    rng = np.random.default_rng(0)
    gain, dark = rng.uniform(3e4, 5e4, truth.shape[1:]), rng.uniform(90, 110, truth.shape[1:])
    gain[5, 30] = gain[:, 27] = 0
    counts = dark + gain * np.exp(-truth.numpy())
    counts[:, 9, 33], counts[14, 12, 31] = 65535, 0
    scan = load(counts.round().astype("u2"), values="counts", flat=np.stack([0.9 * gain, 1.1 * gain]) + dark, dark=dark)
    error = np.abs(scan.numpy() - truth.numpy())
    assert np.quantile(error, 0.98) < 2e-4
    assert error.max() < 0.1
    assert [note.split(" were")[0] for note in scan.notes[1:-1]] == ["26 dead or stuck pixel(s)", "1 lone zero(s)"]


def test_a_stuck_pixel_is_found_in_noise_without_a_flat_field(load, truth):
    counts = np.random.default_rng(0).poisson(4e4 * np.exp(-truth.numpy()))
    counts[:, 9, 33] = 30000
    assert np.abs(load(counts, values="counts", air=4e4).numpy() - truth.numpy()).max() < 0.1


def test_starved_pixels_get_half_a_count(load, truth):
    counts = np.round(1e4 * np.exp(-truth.numpy()))
    counts[13:, 8:16, 28:36] = 3
    counts[13:, 10:14, 30:34] = 0
    assert load(counts, values="counts", air=1e4).numpy().max() == pytest.approx(np.log(2e4))


def test_auto_air_follows_a_drifting_tube(load, truth):
    counts = np.linspace(4e4, 5e4, 16)[:, None, None] * np.exp(-truth.numpy())
    np.testing.assert_allclose(load(counts, values="counts", air="auto").numpy(), truth.numpy(), atol=1e-5)


def test_counts_are_binned_before_the_logarithm(load, truth):
    share = np.exp(-truth.numpy())
    scan = load(share, values="counts", air=1, bin_pixels=2)
    np.testing.assert_allclose(scan.numpy(), -np.log(share.reshape(16, 12, 2, 32, 2).mean(axis=(2, 4))), atol=1e-5)
    assert scan.geometry == mp.thin_geometry(truth.geometry, bin_pixels=2)


def test_cropping_and_thinning_keep_each_pixel_with_its_ray(tmp_path, truth, exact_scan):
    scan = mp.make_scan(mp.read_images(mp.write_projections(truth, tmp_path / "scan.npz")), crop_pixels=3, every_view=5)
    assert scan.shape == (4, 18, 58)
    np.testing.assert_allclose(scan.numpy(), exact_scan(scan.geometry).numpy(), atol=1e-5)


def test_turning_and_flipping_reach_the_flat_field(tmp_path):
    np.save(tmp_path / "a.npy", [[1, 2, 3], [4, 5, 6]])
    images = mp.orient_images(
        mp.read_images(tmp_path / "a.npy", flat=tmp_path / "a.npy"), turn_deg=90, flip_columns=True
    )
    assert images.numpy().tolist() == images.flat.numpy().tolist() == [[[6, 3], [5, 2], [4, 1]]]


@pytest.mark.parametrize(
    ("stored", "settings", "message"),
    [
        (lambda p: p, {}, "does not say what its values are"),
        (lambda p: 4e4 * np.exp(-p), {"values": "line-integrals"}, "which are counts"),
        (lambda p: np.exp(-p), {"values": "line-integrals"}, "--air 1"),
        (lambda p: -p, {"values": "line-integrals"}, "Change their sign"),
        (lambda p: p, {"values": "line-integrals", "air": 100}, "for counts only"),
        (lambda p: p, {"values": "counts", "air": "auto"}, "line integrals, not counts"),
        (lambda p: p / 4, {"values": "counts", "air": 4e4}, "--values line-integrals"),
        (lambda p: 4e4 * np.exp(-p), {"values": "counts"}, "brightest parts read 40000"),
        (lambda p: 4e4 * np.exp(-p), {"values": "counts", "air": 4000}, "far brighter"),
        (
            lambda p: 4e4 * np.exp(-p),
            {"values": "counts", "flat": np.ones((24, 64)), "dark": np.full((24, 64), 4e4)},
            "swapped",
        ),
        (lambda p: 4e4 * np.exp(-p), {"values": "counts", "flat": np.ones((12, 32))}, "same detector"),
        (lambda p: np.where(p == p.max(), np.inf, p), {"values": "line-integrals"}, "NaN or infinite"),
        (lambda p: p.swapaxes(0, 1), {"values": "line-integrals"}, "--sinograms"),
        (lambda p: p.swapaxes(1, 2), {"values": "line-integrals"}, "--turn-deg"),
        (lambda p: p.transpose(1, 2, 0), {"values": "line-integrals"}, "--axes 201"),
    ],
)
def test_data_that_contradict_the_user_are_refused(load, truth, stored, settings, message):
    with pytest.raises(mp.MarpipeError, match=rf"\.npy.*{message}"):
        load(stored(truth.numpy()), **settings)


def test_a_missing_view_is_named(tmp_path, truth):
    for index in set(range(16)) - {9}:
        tifffile.imwrite(tmp_path / f"view{index}.tif", truth.numpy()[index])
    with pytest.raises(mp.MarpipeError, match=r"15 images.*16 views.*view8\.tif to view10\.tif"):
        mp.load_scan(tmp_path, truth.geometry, values="line-integrals")


def test_our_own_scan_needs_no_options_and_is_no_counts(tmp_path, truth):
    path = mp.write_projections(truth, tmp_path / "scan.tif")
    assert np.array_equal(mp.load_scan(path).numpy(), truth.numpy())
    with pytest.raises(mp.MarpipeError, match="says that it holds line-integrals"):
        mp.load_scan(path, values="counts", air=1)


def test_a_scan_too_large_for_memory_says_how_to_bin_it(load, truth, monkeypatch):
    monkeypatch.setattr("marpipe.preprocess.load.free_bytes", lambda _: truth.values.nbytes / 2)
    with pytest.raises(mp.MarpipeError, match="Bin it 3 times"):
        load(truth.numpy(), values="line-integrals")
    assert load(truth.numpy(), values="line-integrals", bin_pixels=3).shape == (16, 8, 21)


def test_a_pixel_size_that_the_images_contradict_gets_a_warning(tmp_path, truth):
    images = replace(mp.read_images(mp.write_projections(truth, tmp_path / "scan.npz")), pixel_mm=(8, 8))
    assert "a pixel is 8 x 8 mm, but the geometry's 4 x 4" in mp.make_scan(images).notes[0]
