"""Public CTs that a pipeline can name once they are fetched."""

import logging
from dataclasses import dataclass
from pathlib import Path

from marpipe.core.errors import MarpipeError, suggest
from marpipe.core.progress import announce, track
from marpipe.pipeline.cache.folder import cache_root

RETRIES = 2


@dataclass(frozen=True)
class Dataset:
    """Its files and their SHA-256 hashes are listed in `registries/NAME.txt`."""

    origin: str
    credit: str


DATASETS = {
    "knee_sts047": Dataset(
        "https://raw.githubusercontent.com/theibsi/data_sets/6da96021bc91faf4c0cb7fd7fa56a4225d2064a8"
        "/ibsi_validation/dicom/STS_047/CT/image/",
        "Subject STS_047 of the Soft-tissue-Sarcoma collection of The Cancer Imaging Archive, cropped by Alex "
        "Zwanenburg for the IBSI. Licence: CC BY 3.0. Cite:\n"
        "  Vallières, Freeman, Skamene and El Naqa 2015, doi 10.7937/K9/TCIA.2015.7GO2GSKS and "
        "doi 10.1088/0031-9155/60/14/5471\n"
        "  Clark et al. 2013, doi 10.1007/s10278-013-9622-7",
    )
}


def dataset_folder(name: str) -> Path:
    return cache_root() / "data" / name


def registry_file(name: str) -> Path:
    return Path(__file__).parent / "registries" / f"{name}.txt"


def fetch_data(name: str = "knee_sts047", *, mirror: str | None = None) -> Path:
    """Download a public CT, show its credit, and return its folder. Files that are there and intact are kept.

    `mirror` is another URL that has the same files.
    """
    import pooch

    if name not in DATASETS:
        raise MarpipeError(f"There is no data set '{name}'. {suggest(name, DATASETS)}")
    folder, origin = dataset_folder(name), (mirror or DATASETS[name].origin).rstrip("/") + "/"
    # The folder gets its name only when it is whole, since a series without its last slices would still be read.
    partial = folder.with_name(f"{name}.partial")
    files = pooch.Pooch(folder if folder.exists() else partial, origin, retry_if_failed=RETRIES)
    files.load_registry(registry_file(name))
    pooch.get_logger().setLevel(logging.WARNING)
    announce(DATASETS[name].credit)
    for file in track(files.registry_files, f"Fetching {name}"):
        try:
            files.fetch(file)
        except (OSError, ValueError) as error:
            cause = "what arrived is not the published file" if "hash" in str(error) else error
            raise MarpipeError(
                f"Cannot fetch {origin}{file}: {cause}. Run it again to continue, or give a --mirror."
            ) from None
    if not folder.exists():
        partial.rename(folder)
    return folder
