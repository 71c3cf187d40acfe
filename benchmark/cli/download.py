"""`download`."""


def download() -> None:
    raise NotImplementedError
