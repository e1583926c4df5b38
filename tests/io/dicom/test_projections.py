import numpy as np
import pytest
from pydicom import uid

import marpipe as mp

GEOMETRY = {"views": 4, "rows": 16, "columns": 16, "pixel_mm": 0.6}
INTEGRALS = np.pad(np.full((4, 6, 6), 2.0), [(0, 0), (5, 5), (5, 5)])
COUNTS = np.rint(40_000 * np.exp(-INTEGRALS)).astype(np.uint16)


@pytest.fixture(params=["XA", "shared", "per frame"])
def saved_run(request, tmp_path, save_image, item):
    def save(**properties):
        fields = properties | {"ImagerPixelSpacing": [0.6, 0.6]}
        groups = [item(FramePixelDataPropertiesSequence=[item(**fields)])]
        fields = {
            "XA": fields | {"SOPClassUID": uid.XRayAngiographicImageStorage},
            "shared": {"SharedFunctionalGroupsSequence": groups},
            "per frame": {"PerFrameFunctionalGroupsSequence": groups * 4},
        }[request.param]
        fields = {"SOPClassUID": uid.EnhancedXAImageStorage, "Modality": "XA"} | fields
        return mp.read_images(save_image(tmp_path / "run.dcm", COUNTS, **fields))

    return save


def test_linear_values_are_counts(saved_run):
    images = saved_run(PixelIntensityRelationship="LIN", PixelIntensityRelationshipSign=1)
    assert images.pixel_mm == (0.6, 0.6)
    scan = mp.make_scan(images, mp.circular_geometry(**GEOMETRY), air=40_000)
    assert scan.numpy()[:, 8, 8] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize("values", ["counts", None])
@pytest.mark.parametrize(("relationship", "sign"), [("LOG", 1), ("DISP", None), ("OTHER", 1), ("LIN", -1), (None, -1)])
def test_other_values_are_never_taken_for_counts(saved_run, relationship, sign, values):
    images = saved_run(PixelIntensityRelationship=relationship, PixelIntensityRelationshipSign=sign)
    with pytest.raises(mp.MarpipeError, match="not counts"):
        mp.make_scan(images, mp.circular_geometry(**GEOMETRY), values=values, air=40_000)
