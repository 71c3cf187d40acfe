"""Recognising the patients that a run saw, without storing their names."""

import hashlib
import secrets
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Self

from benchmark.datasets.discovery.patients import barcode_patient
from benchmark.datasets.naming import patient_key
from benchmark.parallel import cores
from benchmark.scoring.stored import Stored

SEEN_FILE = "seen-patients.json"


class SeenPatients(Stored):
    """Salted scrypt digests of patients' names. A guess can be tested, but no name read."""

    cohort: str | None = None
    """The digest of the run's cohort; None if the run's owner has withheld the digests."""
    salt: str = ""
    digests: tuple[str, ...] = ()

    @classmethod
    def of(cls, patients: Iterable[str], cohort: str) -> Self:
        salt = secrets.token_hex(16)
        digests = _digests(patients, salt).values()
        # Sorted, so that their order does not tie them to slides.
        return cls(cohort=cohort, salt=salt, digests=tuple(sorted(digests)))

    def among(self, patients: Iterable[str]) -> set[str]:
        if not (known := set(self.digests)):
            return set()
        return {name for name, each in _digests(patients, self.salt).items() if each in known}


def identity(name: str) -> str:
    """The form in which two cohorts' patients or slides are compared. A barcode stands for its
    patient, and a number may have lost its leading zeros in a spreadsheet."""
    plain = patient_key(barcode_patient(name) or name)
    return plain.lstrip("0") if plain.isdecimal() else plain


def _digests(names: Iterable[str], salt: str) -> dict[str, str]:
    distinct = set(names)
    with ThreadPoolExecutor(cores()) as pool:
        return dict(zip(distinct, pool.map(partial(_digest, salt), distinct), strict=True))


@cache
def _digest(salt: str, name: str) -> str:
    return hashlib.scrypt(name.encode(), salt=salt.encode(), n=2**13, r=8, p=1, dklen=16).hex()
