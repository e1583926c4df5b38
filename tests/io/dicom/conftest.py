"""One CT, saved in each of the ways that the standard allows."""

import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset, uid

MULTI_FRAME = {"enhanced": uid.EnhancedCTImageStorage, "legacy": uid.LegacyConvertedEnhancedCTImageStorage}
GROUPS = {
    "PlanePositionSequence": ["ImagePositionPatient"],
    "PlaneOrientationSequence": ["ImageOrientationPatient"],
    "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
    "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
    "FrameVOILUTSequence": ["WindowCenter", "WindowWidth"],
}
PATIENT = {
    "SpecificCharacterSet": "ISO_IR 192",
    "PatientName": "Müller^Žofia",
    "PatientID": "P4711",
    "PatientBirthDate": "19510203",
    "PatientSex": "F",
    "StudyInstanceUID": "1.2.3.40",
    "StudyDate": "20240506",
    "StudyTime": "101112",
    "StudyID": "S77",
    "AccessionNumber": "A9912",
    "FrameOfReferenceUID": "1.2.3.41",
}


def item(**fields):
    dataset = Dataset()
    dataset.update(fields)
    return dataset


def save_image(path, pixels, edit=None, **fields):
    dataset = item(SOPClassUID=uid.CTImageStorage, SOPInstanceUID=uid.generate_uid(), Modality="CT", **PATIENT)
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
    dataset.update(fields)
    if edit:
        edit(dataset)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_series(folder, stored, heights, *, form="single", number=1, per_frame=lambda index: {}, edit=None, **fields):
    common = {
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "SeriesNumber": number,
        "SeriesInstanceUID": f"1.2.3.5.{number}",
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [1, 0.5],
        "SliceThickness": 2,
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
        "WindowCenter": [40, 700],
        "WindowWidth": [350, 3000],
    } | fields
    own = [{"ImagePositionPatient": [-3, 5, float(z)]} | per_frame(index) for index, z in enumerate(heights)]
    if form == "single":
        for index, plane in enumerate(stored):
            save_image(folder / f"IM{number}_{index}", plane, edit, InstanceNumber=index + 1, **common | own[index])
        return folder

    def grouped(values):
        held = {name: keys for name, keys in GROUPS.items() if keys[0] in values}
        return item(**{name: [item(**{key: values.pop(key) for key in keys})] for name, keys in held.items()})

    groups = {"SharedFunctionalGroupsSequence": [grouped(common)], "SOPClassUID": MULTI_FRAME[form]}
    groups["PerFrameFunctionalGroupsSequence"] = list(map(grouped, own))
    save_image(folder / f"IM{number}", np.ascontiguousarray(stored), edit, **common | groups)
    return folder


@pytest.fixture(name="item")
def _item():
    return item


@pytest.fixture(name="save_image")
def _save_image():
    return save_image


@pytest.fixture(name="save_series")
def _save_series():
    return save_series


@pytest.fixture(params=["single", *MULTI_FRAME])
def form(request):
    return request.param


@pytest.fixture
def stored():
    """Four slices on a 12-bit scale, with air at one side and no metal."""
    values = np.random.default_rng(0).integers(900, 2000, (4, 12, 10)).astype(np.uint16)
    values[:, :, 0] = 24
    return values
