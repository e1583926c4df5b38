"""What a derived slice takes over from its source, so that it joins the source's study."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from marpipe.core.errors import MarpipeError
from marpipe.core.source import SourceImage
from marpipe.io.dicom.files import Frame, read_frames
from marpipe.io.stacks.images import reading

if TYPE_CHECKING:
    from pydicom import DataElement, Dataset

_PATIENT_GROUPS = (0x0010, 0x0012)  # the patient; clinical trials and de-identification
# An archive files an image by these, so they stay even where they break the standard.
_IDENTITY = "PatientName PatientID IssuerOfPatientID StudyInstanceUID AccessionNumber FrameOfReferenceUID"
_STUDY = (
    "SpecificCharacterSet StudyDate StudyTime StudyID StudyDescription ReferringPhysicianName "
    "IssuerOfAccessionNumberSequence ProcedureCodeSequence AdmissionID PositionReferenceIndicator "
    "LongitudinalTemporalInformationModified"
)
_IMAGE = (
    "PatientPosition BodyPartExamined KVP AcquisitionNumber AcquisitionDate AcquisitionTime "
    "ConvolutionKernel GantryDetectorTilt ContrastBolusAgent SliceLocation BurnedInAnnotation LossyImageCompression"
)
_WINDOW = "WindowCenter WindowWidth"
_SERIES_NUMBER_OFFSET = 1000


def source_frames(images: Sequence[SourceImage]) -> list[Frame]:
    """The headers are read again, so that no volume and no cache has to hold a patient's fields."""
    files: dict[object, list[Frame]] = {}
    for path, instance_uid, _ in images:
        if path not in files:
            with suppress(MarpipeError), reading(path):
                files[path] = read_frames(path)
            if path not in files or files[path][0].instance_uid != instance_uid:
                raise MarpipeError(f"{path} was changed or removed, so its study is unknown. Read the series again.")
            if not (instance_uid and files[path][0].get("StudyInstanceUID")):
                raise MarpipeError(f"{path} lacks its own UID or its study's. Leave out --keep-study (keep_study).")
    return [files[image.path][image.frame] for image in images]


def instance_order(frames: Sequence[Frame]) -> list[int]:
    """The slices' indices, in the order in which a viewer shows the source."""
    with reading(frames[0].path):
        numbers = [(int(frame.get("InstanceNumber", 0)), frame.index) for frame in frames]
    return sorted(range(len(frames)), key=numbers.__getitem__)


def inherited(frame: Frame) -> "Dataset":
    """Standard attributes by name, so no private one, and none that would be untrue of the new pixels."""
    from pydicom import Dataset

    dataset, header = Dataset(), frame.header
    with reading(frame.path):
        dataset.SpecificCharacterSet = "ISO_IR 100"  # how pydicom reads a source that declares none
        for element in (copy.deepcopy(element) for group in _PATIENT_GROUPS for element in header.group_dataset(group)):
            if element.keyword and _is_valid(element):
                dataset.add(element)
        for keywords in *_STUDY.split(), *_IMAGE.split(), _WINDOW:
            elements = [_element(frame, keyword) for keyword in keywords.split()]
            if all(not element.is_empty and _is_valid(element) for element in elements):
                dataset.update({element.tag: element for element in elements})
        for keyword in filter(frame.get, _IDENTITY.split()):
            dataset.add(_element(frame, keyword))
        if (side := frame.get("ImageLaterality") or frame.get("Laterality")) in ("L", "R", "B", "U"):
            dataset.ImageLaterality = side
        dataset.remove_private_tags()  # within sequences
        dataset.SeriesNumber = min(int(frame.get("SeriesNumber", 0)) + _SERIES_NUMBER_OFFSET, 2**31 - 1)
        dataset.SourceImageSequence = [_reference(frame)]
    return dataset


def _element(frame: Frame, keyword: str) -> "DataElement":
    from pydicom import DataElement, datadict

    return DataElement(keyword, datadict.dictionary_VR(keyword), copy.deepcopy(frame.get(keyword)))


def _is_valid(element: "DataElement") -> bool:
    """Anonymisers leave values that are too long or no dates, which a strict archive refuses."""
    from pydicom import config, valuerep

    if element.VR == "SQ":
        return all(_is_valid(inner) for item in element.value for inner in item if not inner.is_private)
    if element.is_empty or element.VR not in valuerep.STR_VR:
        return True
    try:
        for value in element.value if element.VM > 1 else [element.value]:
            valuerep.validate_value(element.VR, str(value), config.RAISE)
    except ValueError:
        return False
    return element.keyword != "PatientSex" or element.value in ("M", "F", "O")


def _reference(frame: Frame) -> "Dataset":
    from pydicom import Dataset

    purpose, reference = Dataset(), Dataset()
    purpose.CodeValue, purpose.CodingSchemeDesignator = "121322", "DCM"
    purpose.CodeMeaning = "Source image for image processing operation"
    reference.ReferencedSOPClassUID = frame.header.SOPClassUID
    reference.ReferencedSOPInstanceUID = frame.instance_uid
    if "NumberOfFrames" in frame.header:
        reference.ReferencedFrameNumber = frame.index + 1
    reference.SpatialLocationsPreserved = "YES"
    reference.PurposeOfReferenceCodeSequence = [purpose]
    return reference
