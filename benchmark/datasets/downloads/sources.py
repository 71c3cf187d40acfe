"""Where a card says that its files are."""

from pydantic import BaseModel


class Source(BaseModel):
    pass
