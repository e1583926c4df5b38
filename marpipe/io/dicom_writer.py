from marpipe.io.dicom.writer import SLICE_PATTERN as SLICE_PATTERN
