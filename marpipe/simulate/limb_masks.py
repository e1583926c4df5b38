"""Telling limbs from each other, from the table and from blankets."""

import numpy as np

from marpipe.core.grid import Triple

SKIN_HU = -400

_WORKING_MM = 2.0  # the pixel size at which shapes are judged
_THINNEST_MM = 6.0  # half the thickness below which a thing is table, blanket or cable
_SOFT_EDGE_MM = 2.0  # how far outside the skin the scanner's blur reaches
_WAIST = 0.85  # two limbs are two where the contact between them is at most this part of the thinner one
_STEADY_MM = 12.0  # the length over which the cut between two limbs is smoothed
_SLIVER = 0.5  # a limb with less than this part of the largest one's volume is a sliver


def limb_masks(hu: np.ndarray, spacing_mm: Triple) -> list[np.ndarray]:
    """A mask for each substantial limb, with the skin's soft edge, largest first."""
    from scipy import ndimage

    stride_y, stride_x = (max(1, round(_WORKING_MM / step)) for step in spacing_mm[1:])
    pixel_mm = (spacing_mm[1] * stride_y, spacing_mm[2] * stride_x)
    depth = np.stack([_depth_mm(plane > SKIN_HU, pixel_mm) for plane in hu[:, ::stride_y, ::stride_x]])
    if not depth.any():
        return []
    labels = _steadied(_label_limbs(depth, pixel_mm), spacing_mm[0])
    sizes = np.bincount(labels.ravel())[1:]
    masks = []
    for label in 1 + np.argsort(-sizes)[: np.count_nonzero(sizes >= _SLIVER * sizes.max())]:
        pieces, _ = ndimage.label(labels == label)
        limb = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
        others = (labels > 0) & ~limb
        coarse = zip(hu, limb, others, strict=True)
        masks.append(np.stack([_refined(*planes, (stride_y, stride_x), spacing_mm[1:]) for planes in coarse]))
    return masks


def _distance_mm(mask: np.ndarray, pixel_mm: tuple[float, ...]) -> np.ndarray:
    """The distance to the nearest pixel of a mask."""
    from scipy import ndimage

    if not mask.any():
        return np.full(mask.shape, np.hypot(*np.multiply(mask.shape, pixel_mm)))
    return ndimage.distance_transform_edt(~mask, pixel_mm)


def _depth_mm(solid: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    """How far each pixel of a slice lies under the skin. Thin things go before holes fill, since tables are hollow."""
    from scipy import ndimage

    core = _distance_mm(~solid, pixel_mm) > _THINNEST_MM
    body = ndimage.binary_fill_holes(solid & (_distance_mm(core, pixel_mm) <= _THINNEST_MM + max(pixel_mm) / 2))
    return _distance_mm(~body, pixel_mm)


def _label_limbs(depth: np.ndarray, pixel_mm: tuple[float, float]) -> np.ndarray:
    """Cut each slice at its waists, and give each piece to the limb in whose territory its deepest point lies."""
    from scipy import ndimage
    from skimage.morphology import h_maxima, local_maxima
    from skimage.segmentation import watershed

    # Averaged along z, two legs keep their waist even if they merge in some slices.
    relief = np.log(ndimage.gaussian_filter(depth.mean(axis=0), np.divide(2, pixel_mm), mode="nearest") + 0.01)
    peaks = h_maxima(relief, -np.log(_WAIST)).astype(bool) | (relief == relief.max())
    seeds, _ = ndimage.label(peaks, np.ones((3, 3)))
    territory = watershed(-relief, seeds)
    labels = np.zeros(depth.shape, np.int32)
    for plane, labelled in zip(depth, labels, strict=True):
        smooth = ndimage.gaussian_filter(plane, 1, mode="nearest")
        labelled[:] = watershed(-smooth, territory * local_maxima(smooth), mask=plane > 0)
        if (labelled != seeds)[peaks & (plane > 0)].any():  # no waist here, as at the groin
            labelled[:] = territory * (plane > 0)
    return labels


def _steadied(labels: np.ndarray, step_mm: float) -> np.ndarray:
    """Each voxel given to the limb that holds most of its neighbours along z, so that the cut does not jitter."""
    from scipy import ndimage

    sigma = (_STEADY_MM / step_mm, 1, 1)
    votes = [ndimage.gaussian_filter((labels == k).astype(np.float32), sigma) for k in range(1, labels.max() + 1)]
    return (1 + np.argmax(votes, axis=0)) * (labels > 0)


def _refined(
    hu: np.ndarray, limb: np.ndarray, others: np.ndarray, strides: tuple[int, int], pixel_mm: tuple[float, ...]
) -> np.ndarray:
    """One slice's coarse mask at full resolution, grown over the skin's edge but not into the table or another limb."""
    from scipy import ndimage

    coarse_mm = tuple(np.multiply(pixel_mm, strides))
    to_limb, to_others = (
        ndimage.affine_transform(
            _distance_mm(m, coarse_mm), np.diag(1 / np.array(strides)), 0, hu.shape, order=1, mode="nearest"
        )
        for m in (limb, others)
    )
    reach_mm = np.where(hu > SKIN_HU, 1.25 * max(coarse_mm), 1.25 * max(coarse_mm) + _SOFT_EDGE_MM)
    return (to_limb <= reach_mm) & (to_limb < to_others)
